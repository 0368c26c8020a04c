//! Opens a model and works out the sizes that it will have on a device, before any weight is packed.

use std::{num::NonZeroUsize, path::Path, thread};

use lockstep_core::{Capacity, Limits, Program, StateKind};
use lockstep_models::{Generation, Intake, Model, Parts};

use crate::{
    EngineBuilder, Error, Speculative,
    adapters::{self, Adaptable},
    device::{self, Chosen},
    draft_model::Junior,
    limits::{self, Needs},
    precision::precision,
    source::Source,
};

const MAX_THREADS: usize = 1024;

pub(crate) struct Fitted<'a> {
    pub chosen: Chosen,
    pub source: Source<'a>,
    pub generation: Generation,
    pub intake: Intake,
    pub adaptable: Adaptable,
    /// An embedding model's is an encoder.
    pub program: Program,
    pub capacity: Capacity,
    pub limits: Limits,
    pub sequences: usize,
    /// Any other model's.
    pub encoder: Option<(Program, Limits)>,
    pub junior: Option<Junior>,
}

impl EngineBuilder {
    pub(crate) fn fit<'a>(&mut self, model: &'a Path) -> Result<Fitted<'a>, Error> {
        self.speculative.check()?;
        self.encoder.check()?;
        adapters::check(self.room)?;
        let threads = self.threads.map(checked_threads).transpose()?;
        let utilization = self.gpu_memory_utilization.map(checked_utilization).transpose()?;
        let precision = precision(self.quantization, self.kv_cache_dtype);
        let settings = device::Settings { threads, utilization, exact: self.exact.then_some(precision.cache) };
        let chosen = device::choose(self.device, settings)?;
        let source = Source::find(model, &mut self.on_download)?;
        let parts =
            Parts { head: self.speculative.method() == Some(Speculative::Mtp), tower: self.encoder.max_images > 0 };
        let mut model = source.model(precision, parts).map_err(Error::model)?;
        self.speculative.prepare(&mut model)?;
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
        let fingerprint = self.exact.then(|| model.fingerprint(threads));
        let Model { graph, encoder, intake, context, generation, targets, .. } = model;

        let (device, room) = (&*chosen.backend, self.room);
        let lower = |mut graph: lockstep_core::Graph| {
            graph.make_room(room);
            graph.lower(device.fusions()).map_err(Error::model)
        };
        let (program, encoder) = (lower(graph)?, encoder.map(lower).transpose()?);
        let longest = self.wanted.max_model_len.unwrap_or(context).max(1);
        let encoder =
            encoder.map(|program| self.encoder.fit(device, &program, &intake, longest).map(|limits| (program, limits)));
        let (encoder, capacity) = (encoder.transpose()?, device.capacity(&program));

        let mut whole = capacity;
        let mut encoder_bytes = 0;
        if let Some((program, limits)) = &encoder {
            let own = device.capacity(program);
            whole.weight_bytes += own.weight_bytes;
            encoder_bytes = device.scratch_bytes(program, limits) + limits.pages.bytes(&own.page_bytes);
        }
        let first =
            StateKind::ALL.into_iter().find(|&kind| program.retentions()[kind].is_some()).unwrap_or(StateKind::Full);
        let whole = junior.as_ref().map_or(whole, |junior| junior.added_to(whole, first));
        let scratch_bytes = &|limits: &_| {
            device.scratch_bytes(&program, limits)
                + encoder_bytes
                + junior.as_ref().map_or(0, |junior| junior.scratch_bytes(limits))
        };
        let needs = Needs { context, retentions: program.retentions(), scratch_bytes };
        let (limits, sequences) = match &intake {
            Intake::Embedding(embedder) => {
                limits::fit_encoder(self.wanted, &Needs { context: embedder.longest, ..needs }, &whole, |longest| {
                    self.encoder.fit(device, &program, &intake, longest)
                })?
            }
            _ => limits::fit(self.wanted, &needs, &whole)?,
        };
        let adaptable = Adaptable { targets, room, fingerprint };
        Ok(Fitted {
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
        })
    }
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
