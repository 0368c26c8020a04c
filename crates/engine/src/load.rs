//! Loading an engine.

use std::{panic::resume_unwind, sync::Arc, thread};

use lockstep_core::{
    DeviceError, Executor, Limits, PAGE_TOKENS, Paired, Program, StateKind, TokenId,
    scheduler::{self, DraftPass, Drafter, Ngram},
};
use lockstep_models::{Generation, Intake};
use lockstep_text::{Chat, Grammars};

use crate::{
    Device, Engine, EngineBuilder, EngineInfo, Error, Profiler, Sampling, Speculative,
    fit::Fitted,
    prepare::{Inputs, Preparer},
    queue::Queue,
    scheduling::spare_memory,
    warm_up::{trial, warm_up},
    work::Work,
    worker::{Loader, Worker},
};

impl EngineBuilder {
    /// Downloads the model unless it is on disk or already cached, and loads it.
    pub fn load(mut self) -> Result<Engine, Error> {
        self.sampling.check().map_err(Error::in_settings)?;
        self.scheduling.check()?;
        if self.request_timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(Error::settings("the request timeout is 0, which would end every request at once"));
        }
        let path = self.model.clone();
        let Fitted {
            chosen,
            source,
            generation,
            intake,
            adaptable,
            program,
            capacity,
            limits,
            sequences,
            encoder,
            junior,
        } = self.fit(&path)?;
        let sampling = self.sampling.or(suggested_sampling(&generation));
        sampling.check().map_err(|cause| {
            Error::model(format!(
                "in the generation_config.json or general.sampling keys of {}, {cause}",
                path.display()
            ))
        })?;
        let embedder = if let Intake::Embedding(embedder) = &intake { Some(embedder) } else { None };
        let vocabulary = embedder.map_or(program.vocabulary(), |embedder| embedder.words.vocabulary());
        let weight_bytes = program.weight_bytes() + encoder.as_ref().map_or(0, |(program, _)| program.weight_bytes());
        let logits = program[program.logits()].width;
        let (work, tiers) = (Work::of(&program), self.swap.open(&capacity.page_bytes.0, lockstep_cpu::free_memory())?);
        let mut settings = self.scheduling.settings(limits, program.retentions(), sequences, work.attention_parity());
        (settings.swap, settings.adapter_slots) = (tiers.is_some(), self.room.slots);
        let kv_cache_tokens = settings.groups[0].pages * PAGE_TOKENS;
        let is_thrifty = chosen.info.device == Device::Cpu && self.wanted.kv_cache_tokens.is_none();
        if is_thrifty {
            spare_memory(&mut settings);
        }
        let drafter: Option<Box<dyn Drafter>> = match (junior, self.speculative.method()) {
            (Some(junior), _) => Some(Box::new(junior.load(&program, &settings, is_thrifty)?)),
            (_, Some(Speculative::Ngram)) => Some(Box::<Ngram>::default()),
            (_, Some(_)) => Some(Box::new(DraftPass::new(&program))),
            (_, None) => None,
        };
        let mut scheduler = scheduler::Scheduler::new(settings);
        drafter.into_iter().for_each(|drafter| scheduler.speculate(drafter, self.speculative.tokens));
        let encoding =
            encoder.as_ref().map(|(program, limits)| (program, *limits)).or(embedder.map(|_| (&program, limits)));
        let encoding = encoding.map(|(program, limits)| self.encoder.for_scheduler(program, limits));
        let most_outputs = encoding.as_ref().map_or(0, |encoder| encoder.limits.context / encoder.merged_rows);
        encoding.into_iter().for_each(|encoder| scheduler.encode_with(encoder));

        // The tokenizer takes about as long to read as a small model does to pack.
        let (worker, text) = thread::scope(|scope| {
            let text = scope.spawn(|| {
                source.text(vocabulary).map(|(tokenizer, template)| (Arc::new(tokenizer), template.map(Chat::new)))
            });
            let loader = Loader::new(trial(&program, &limits, 1), move || {
                let load = |program, limits| open(&*chosen.backend, program, limits, self.warm_up);
                let model = load(&program, limits)?;
                let Some((program, limits)) = &encoder else { return Ok(model) };
                Ok(Box::new(Paired::new(model, load(program, *limits)?)))
            });
            let worker = Worker::start(scheduler, loader, tiers);
            (worker, text.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let (tokenizer, chat) = text.map_err(Error::model)?;

        let info = EngineInfo {
            model: self.model.display().to_string(),
            adapter: None,
            device: chosen.info,
            device_reason: chosen.reason,
            fingerprint: adaptable.fingerprint.clone(),
            vocab_size: vocabulary,
            max_model_len: limits.context,
            max_num_seqs: sequences,
            max_num_batched_tokens: limits.step_tokens,
            kv_cache_tokens,
            recurrent_states: limits.pages[StateKind::Recurrent],
            kv_cache_dtype: self.kv_cache_dtype,
            kv_bytes_per_token: limits.pages.bytes(&capacity.page_bytes) / kv_cache_tokens as u64,
            weight_bytes,
            scheduler: self.scheduling.scheduler(),
            tbt_deadline: self.scheduling.tbt_deadline(),
            speculative: self.speculative.method(),
            max_images: if matches!(intake, Intake::Images(_)) { self.encoder.max_images } else { 0 },
            is_encoder_decoder: matches!(intake, Intake::Source(_)),
            embedding_size: embedder.map(|_| logits),
            has_chat_template: chat.is_some(),
            tool_format: chat.as_ref().map(|chat| chat.dialect().tool_format()),
            default_sampling: sampling,
        };
        let eos = generation.eos_tokens.into_iter().chain(tokenizer.eos_token_id());
        let eos: Vec<_> = eos.filter(|&token| (token as usize) < vocabulary).collect();

        let markers = tokenizer.special_ids(chat.iter().flat_map(|chat| chat.dialect().markers()));
        let preparer = Preparer {
            eos_tokens: eos.iter().copied().map(TokenId).collect(),
            grammars: Grammars::new(tokenizer.clone(), logits, eos, markers.clone()),
            tokenizer,
            chat,
            markers,
            sampling,
            vocabulary,
            logits,
            context: limits.context,
            timeout: self.request_timeout,
            adaptable,
            inputs: Inputs::new(intake, self.encoder, most_outputs, generation.forced_bos_token),
            speculates: info.speculative.is_some(),
        };
        if self.warm_up && info.embedding_size.is_none() {
            preparer.grammars.warm_up();
        }
        let queue = Queue::new(sequences.saturating_add(self.max_queued_requests));
        Ok(Engine {
            info: Arc::new(info),
            preparer: Arc::new(preparer),
            adapter: None,
            queue,
            work,
            worker: Arc::new(worker?),
        })
    }

    /// Loads the model to time its ops, and not to serve requests.
    pub fn profiler(mut self) -> Result<Profiler, Error> {
        let Fitted { chosen, program, limits, intake, .. } = self.fit(&self.model.clone())?;
        if matches!(intake, Intake::Embedding(_)) {
            return Err(Error::settings("an embedding model has no steps of prefill or decoding to time"));
        }
        Ok(Profiler { executor: chosen.backend.load(&program, limits).map_err(Error::device)?, program, limits })
    }
}

fn open(
    device: &dyn lockstep_core::Device,
    program: &Program,
    limits: Limits,
    warm: bool,
) -> Result<Box<dyn Executor>, DeviceError> {
    let mut executor = device.load(program, limits)?;
    if warm {
        warm_up(&mut *executor, program, &limits)?;
    }
    Ok(executor)
}

fn suggested_sampling(generation: &Generation) -> Sampling {
    let Generation { temperature, top_k, top_p, min_p, repetition_penalty, .. } = *generation;
    Sampling { temperature, top_k, top_p, min_p, repetition_penalty, ..Sampling::default() }
}
