//! Loading a second, smaller model to draft with. Its cache holds as many tokens as the first one's.

use lockstep_core::{
    Capacity, Limits, PAGE_TOKENS, Pass, Program, StateKind,
    scheduler::{DraftModel, Settings},
};
use lockstep_models::{Intake, Precision};
use lockstep_text::Tokenizer;

use crate::{
    Error,
    device::Chosen,
    limits::{self, Needs, Wanted},
    scheduling::spare_memory,
    source::Source,
    warm_up::warm_up,
};

/// Models of one family pad their vocabularies differently, and the later ones add a few tokens.
const MOST_EXTRA_TOKENS: usize = 512;

pub(crate) struct Junior {
    name: String,
    chosen: Chosen,
    program: Program,
    context: usize,
    capacity: Capacity,
    tokenizer: Tokenizer,
}

impl Junior {
    pub fn open(name: String, source: &Source<'_>, chosen: Chosen, precision: Precision) -> Result<Self, Error> {
        let blame = |cause: &dyn ToString| Error::model(format!("in --draft-model, {}", cause.to_string()));
        // One that is quantised already, or whose heads do not suit the cache's type, is better used as it is than refused.
        let model = source
            .model(precision, Default::default())
            .or_else(|_| source.model(Precision::default(), Default::default()))
            .map_err(|cause| blame(&cause))?;
        if !matches!(model.intake, Intake::Text | Intake::Images(_)) {
            return Err(blame(&"the model is an encoder or an encoder-decoder, and cannot draft"));
        }
        let program = model.graph.lower(chosen.backend.fusions()).map_err(|cause| blame(&cause))?;
        let (tokenizer, _) = source.text(program.vocabulary()).map_err(|cause| blame(&cause))?;
        Ok(Junior {
            name,
            capacity: chosen.backend.capacity(&program),
            chosen,
            program,
            context: model.context,
            tokenizer,
        })
    }

    /// The larger model's capacity, as if this one's weights and pages were its own.
    pub fn added_to(&self, mut capacity: Capacity, first: StateKind) -> Capacity {
        let [full, window, state] = self.capacity.page_bytes.0;
        capacity.weight_bytes += self.capacity.weight_bytes;
        capacity.page_bytes[first] += (full + window) * if state > 0 { 2 } else { 1 };
        capacity
    }

    pub fn scratch_bytes(&self, limits: &Limits) -> u64 {
        self.chosen.backend.scratch_bytes(&self.program, limits)
    }

    pub fn check_vocabulary(&self, tokenizer: &Tokenizer) -> Result<(), Error> {
        let (own, theirs) = (self.tokenizer.vocab_size(), tokenizer.vocab_size());
        let spell = |tokenizer: &Tokenizer, id| String::from_utf8_lossy(&tokenizer.token_bytes(id)).into_owned();
        let differs = |&id: &u32| self.tokenizer.token_bytes(id) != tokenizer.token_bytes(id);
        let fault = match (0..own.min(theirs) as u32).find(differs) {
            Some(id) => format!(
                "token {id} is {:?} there and {:?} in the model",
                spell(&self.tokenizer, id),
                spell(tokenizer, id)
            ),
            None if own.abs_diff(theirs) > MOST_EXTRA_TOKENS => format!("it has {own} tokens and the model {theirs}"),
            None => return Ok(()),
        };
        Err(Error::settings(format!(
            "--draft-model {} has another vocabulary: {fault}; choose one with the same tokenizer",
            self.name
        )))
    }

    /// `settings` are those of the larger model's scheduler.
    pub fn load(self, senior: &Program, settings: &Settings, is_thrifty: bool) -> Result<DraftModel, Error> {
        let Junior { chosen, program, context, capacity, .. } = self;
        let most_pages = capacity.ceiling.pages.0[..2].iter().copied().min().unwrap_or(0);
        let wanted = Wanted {
            max_num_seqs: Some(settings.max_running.min(capacity.ceiling.step_tokens)),
            max_num_batched_tokens: Some(settings.step_tokens.min(capacity.ceiling.step_tokens)),
            kv_cache_tokens: Some(settings.groups[0].pages.min(most_pages) * PAGE_TOKENS),
            ..Wanted::default()
        };
        let needs =
            Needs { context: context.min(settings.context), retentions: program.retentions(), scratch_bytes: &|_| 0 };
        let (limits, sequences) = limits::fit(wanted, &needs, &Capacity { free_memory: None, ..capacity })?;
        let mut settings = Settings::with_pools(limits, program.retentions(), sequences);
        if is_thrifty {
            spare_memory(&mut settings);
        }
        let cost = program.active_bytes(Pass::Main) / senior.active_bytes(Pass::Main);
        let vocabulary = program.vocabulary().min(senior.vocabulary());
        let load = move || {
            let mut executor = chosen.backend.load(&program, limits)?;
            // Its first draft is timed, and must not pay for this.
            warm_up(&mut *executor, &program, &limits).map(|()| executor)
        };
        DraftModel::new(settings, vocabulary, cost, load).map_err(Error::device)
    }
}
