//! Loading an engine.

use std::{num::NonZeroUsize, panic::resume_unwind, path::Path, sync::Arc, thread};

use lockstep_core::{
    Capacity, Limits, PAGE_TOKENS, Program, StateKind, TokenId,
    scheduler::{self, DraftPass, Drafter, Ngram},
};
use lockstep_models::Generation;
use lockstep_text::{Chat, Grammars};

use crate::{
    Device, Engine, EngineBuilder, EngineInfo, Error, Profiler, Sampling, Speculative,
    adapters::{self, Adaptable},
    device::{self, Chosen},
    draft_model::Junior,
    limits::{self, Needs},
    precision::precision,
    prepare::Preparer,
    queue::Queue,
    scheduling::spare_memory,
    source::Source,
    warm_up::warm_up,
    work::Work,
    worker::{Loader, Worker},
};

const MAX_THREADS: usize = 1024;

impl EngineBuilder {
    /// Downloads the model unless it is on disk or already cached, and loads it.
    pub fn load(mut self) -> Result<Engine, Error> {
        self.sampling.check().map_err(Error::in_settings)?;
        self.scheduling.check()?;
        if self.request_timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(Error::settings("the request timeout is 0, which would end every request at once"));
        }
        let path = self.model.clone();
        let Fitted { chosen, source, generation, adaptable, program, capacity, limits, sequences, junior } =
            self.fit(&path)?;
        let sampling = self.sampling.or(suggested_sampling(&generation));
        sampling.check().map_err(|cause| {
            Error::model(format!(
                "in the generation_config.json or general.sampling keys of {}, {cause}",
                path.display()
            ))
        })?;
        let (vocabulary, weight_bytes, logits) =
            (program.vocabulary(), program.weight_bytes(), program[program.logits()].width);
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

        // The tokenizer takes about as long to read as a small model does to pack.
        let (worker, text) = thread::scope(|scope| {
            let text = scope.spawn(|| {
                source.text(vocabulary).map(|(tokenizer, template)| (Arc::new(tokenizer), template.map(Chat::new)))
            });
            let loader = Loader::new(limits.pages, move || {
                let mut executor = chosen.backend.load(&program, limits)?;
                if self.warm_up {
                    warm_up(&mut *executor, &limits)?;
                }
                Ok(executor)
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
        };
        if self.warm_up {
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
        let Fitted { chosen, program, limits, .. } = self.fit(&self.model.clone())?;
        Ok(Profiler { executor: chosen.backend.load(&program, limits).map_err(Error::device)?, program, limits })
    }

    fn fit<'a>(&mut self, model: &'a Path) -> Result<Fitted<'a>, Error> {
        self.speculative.check()?;
        adapters::check(self.room)?;
        let threads = self.threads.map(checked_threads).transpose()?;
        let utilization = self.gpu_memory_utilization.map(checked_utilization).transpose()?;
        let precision = precision(self.quantization, self.kv_cache_dtype);
        let exact = self.exact.then_some(precision.cache);
        let chosen = device::choose(self.device, device::Settings { threads, utilization, exact })?;
        let source = Source::find(model, &mut self.on_download)?;
        let with_head = self.speculative.method() == Some(Speculative::Mtp);
        let mut model = source.model(precision, with_head).map_err(Error::model)?;
        self.speculative.skip_layers(&mut model)?;
        model.graph.make_room(self.room);
        let junior = self.speculative.model.as_ref().map(|name| {
            // Guesses need not be exact.
            let chosen = device::choose(chosen.info.device, device::Settings { threads, utilization, exact: None })?;
            let junior = Junior::open(
                name.display().to_string(),
                &Source::find(name, &mut self.on_download)?,
                chosen,
                precision,
            )?;
            junior.check_vocabulary(&source.text(model.graph.vocabulary()).map_err(Error::model)?.0).map(|()| junior)
        });
        let junior = junior.transpose()?;
        let threads = threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
        let fingerprint = self.exact.then(|| model.graph.fingerprint(threads));
        let adaptable = Adaptable { targets: model.targets, room: self.room, fingerprint };
        let program = model.graph.lower(chosen.backend.fusions()).map_err(Error::model)?;
        let capacity = chosen.backend.capacity(&program);
        let scratch_bytes = &|limits: &_| {
            chosen.backend.scratch_bytes(&program, limits)
                + junior.as_ref().map_or(0, |junior| junior.scratch_bytes(limits))
        };
        let first =
            StateKind::ALL.into_iter().find(|&kind| program.retentions()[kind].is_some()).unwrap_or(StateKind::Full);
        let (limits, sequences) = limits::fit(
            self.wanted,
            &Needs { context: model.context, retentions: program.retentions(), scratch_bytes },
            &junior.as_ref().map_or(capacity, |junior| junior.added_to(capacity, first)),
        )?;
        Ok(Fitted {
            chosen,
            source,
            generation: model.generation,
            adaptable,
            program,
            capacity,
            limits,
            sequences,
            junior,
        })
    }
}

/// A model and the sizes that it will have on a device, before any weight is packed.
struct Fitted<'a> {
    chosen: Chosen,
    source: Source<'a>,
    generation: Generation,
    adaptable: Adaptable,
    program: Program,
    capacity: Capacity,
    limits: Limits,
    sequences: usize,
    junior: Option<Junior>,
}

pub(crate) fn checked_threads(threads: usize) -> Result<NonZeroUsize, Error> {
    NonZeroUsize::new(threads)
        .filter(|_| threads <= MAX_THREADS)
        .ok_or_else(|| Error::settings(format!("--threads is {threads}, and must be from 1 to {MAX_THREADS}")))
}

fn checked_utilization(share: f64) -> Result<f64, Error> {
    if share > 0.0 && share <= 1.0 {
        return Ok(share);
    }
    Err(Error::settings(format!("--gpu-memory-utilization is {share}, and must be above 0 and at most 1")))
}

fn suggested_sampling(generation: &Generation) -> Sampling {
    let Generation { temperature, top_k, top_p, min_p, repetition_penalty, .. } = *generation;
    Sampling { temperature, top_k, top_p, min_p, repetition_penalty, ..Sampling::default() }
}
