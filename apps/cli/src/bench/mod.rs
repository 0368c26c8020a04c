//! `lockstep bench`: speeds and memory, measured through the public library as any caller would see them.

mod latency;
mod measure;
mod profile;
mod report;
mod roofline;
mod workload;

use std::{fs, num::NonZeroUsize, time::Instant};

use clap::Args;
use lockstep::Sampling;

use crate::{Error, flags::EngineFlags, output};
use latency::Latency;
use measure::Meter;
use profile::Profile;
use report::Report;
use workload::Workload;

#[derive(Args)]
pub struct Bench {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Timed runs of each workload, after one to warm up; the median is reported
    #[arg(long, value_name = "N", default_value = "3")]
    repeats: NonZeroUsize,
    /// The workloads to run
    #[arg(long, value_name = "NAME", value_enum, num_args = 1.., default_values_t = Workload::USUAL)]
    only: Vec<Workload>,
    /// Instead of speeds, time a 2,000-token prompt alone, repeated and beside a stream, and that stream's gaps
    #[arg(long, conflicts_with = "only")]
    latency: bool,
    /// Also show the time that each kind of op takes in each workload
    #[arg(long, conflicts_with = "latency")]
    profile: bool,
    /// Do not measure the device's bandwidth and matrix rate, nor report shares of them
    #[arg(long)]
    no_ceilings: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Bench {
    /// `started` is when the process began.
    pub fn execute(self, started: Instant) -> Result<(), Error> {
        if self.latency {
            let latency = Latency::measure(&self.engine.load(plain_greedy())?, self.repeats)?;
            return output::print(&if self.json { latency.json() } else { latency.table() });
        }
        // Measuring takes memory of its own, so it waits until the peak has been read and the engine is gone.
        let mut report = self.time_workloads(started)?;
        if self.profile {
            let profiler = &mut self.engine.builder(&self.engine.model).profiler()?;
            for (workload, _) in
                report.outcomes.iter().filter(|(_, outcome)| matches!(outcome, measure::Outcome::Measured(..)))
            {
                report.profiles.push((*workload, Profile::of(*workload, profiler)?));
            }
        }
        if !self.no_ceilings {
            match lockstep::ceilings(report.info.device.device, self.engine.threads) {
                Ok(ceilings) => report.ceilings = Some(ceilings),
                Err(cause) => output::note(format_args!("warning: the device's ceilings were not measured: {cause}")),
            }
        }
        output::print(&if self.json { report.json() } else { report.table() })
    }

    fn time_workloads(&self, started: Instant) -> Result<Report, Error> {
        let loading = Instant::now();
        let engine = self.engine.load(plain_greedy())?;
        let load = loading.elapsed();
        let mut meter = Meter::new(&engine);
        meter.first_token()?;
        let first_token = started.elapsed();

        let mut outcomes = Vec::new();
        for &workload in &self.only {
            if outcomes.iter().all(|&(done, _)| done != workload) {
                let outcome = match workload.obstacle(engine.info()) {
                    Some(reason) => measure::Outcome::Skipped(reason),
                    None => meter.measure(workload, self.repeats)?,
                };
                outcomes.push((workload, outcome));
            }
        }
        Ok(Report {
            info: engine.info().clone(),
            ceilings: None,
            profiles: Vec::new(),
            outcomes,
            load,
            first_token,
            peak_resident_bytes: peak_resident_bytes(),
            peak_kv_tokens: meter.peak_kv_tokens(),
        })
    }
}

/// Overrides whatever the checkpoint suggests, so that every model is timed on the same work.
fn plain_greedy() -> Sampling {
    let mut sampling = Sampling::default();
    sampling.temperature = Some(0.0);
    sampling.repetition_penalty = Some(1.0);
    sampling
}

/// Known on Linux only.
fn peak_resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kib.parse::<u64>().ok()? << 10)
}
