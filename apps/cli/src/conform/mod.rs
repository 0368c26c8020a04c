//! `lockstep conform`: runs the conformance suite on this machine's devices, and fails if any gives other answers.

mod table;

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish};
use lockstep_conformance::{
    Subject,
    backends::{self, Target, Unusable},
    replay::{Replay, Settings},
    report::{DeviceResult, Report},
    table::Check,
};

use crate::{output, progress::Progress};

#[derive(Args)]
pub struct Conform {
    /// A Hugging Face id, a folder or a GGUF file to replay plans on [default: a small built-in model]
    model: Option<PathBuf>,
    /// The devices to test, such as cpu,cpu:avx2,cpu:reference,wgpu,cuda:1 [default: every usable one]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    devices: Vec<String>,
    /// Require the CPU's bits of every device, and of every instruction set
    #[arg(long)]
    exact: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Run one part of the suite
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
    /// Tokens in the longest sequence [default: 599 for the built-in model, and 50 for another]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// Random plans to replay after the recorded one
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u64).range(..=10_000))]
    plans: u64,
    /// The seed of the first random plan; each later one takes the next
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Each op against the reference, fusions and guard regions
    Ops,
    /// Whole plans on a model
    Plans,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Suite(#[from] lockstep_conformance::Error),
    #[error(transparent)]
    Command(#[from] crate::Error),
    #[error("the op cases use no model; leave out MODEL or --only ops")]
    UnusedModel,
    #[error("{device} does not conform: {failure}")]
    Mismatch { device: String, failure: String },
}

impl Conform {
    pub fn execute(self) -> ExitCode {
        let printed = self.run().and_then(|report| {
            output::print(&if self.json { format!("{:#}\n", serde_json::json!(report)) } else { table::of(&report) })?;
            verdict(&report)
        });
        match printed {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                output::note(format_args!("error: {error}"));
                ExitCode::FAILURE
            }
        }
    }

    fn run(&self) -> Result<Report, Error> {
        if self.model.is_some() && self.only == Some(Part::Ops) {
            return Err(Error::UnusedModel);
        }
        let (targets, unusable) = self.targets()?;
        let replay = (self.only != Some(Part::Ops)).then(|| self.record()).transpose()?;
        let devices = targets.iter().map(|target| self.test(target, replay.as_ref())).collect();
        Ok(Report::new(self.exact, replay.map(|replay| replay.summary()), devices, unusable))
    }

    fn targets(&self) -> Result<(Vec<Target>, Vec<Unusable>), Error> {
        if self.devices.is_empty() {
            return Ok(backends::all(self.exact));
        }
        Ok((self.devices.iter().map(|name| backends::named(name, self.exact)).collect::<Result<_, _>>()?, Vec::new()))
    }

    fn record(&self) -> Result<Replay, Error> {
        let mut progress = Progress::default();
        let subject = match &self.model {
            Some(model) => Subject::open(model, move |download| progress.download(download))?,
            None => Subject::built_in()?,
        };
        Ok(Replay::record(subject, Settings { tokens: self.tokens, seed: self.seed, plans: self.plans })?)
    }

    fn test(&self, Target { id, device, arithmetic }: &Target, replay: Option<&Replay>) -> DeviceResult {
        output::note(format_args!("Running on {id} ({})", device.name()));
        let checks: Vec<_> = Check::all()
            .chain(Check::exact().filter(|_| self.exact))
            .filter(|_| self.only != Some(Part::Plans))
            .collect();
        // A software driver takes minutes. The bar shows only on a terminal.
        let bar = ProgressBar::new(checks.len() as u64).with_finish(ProgressFinish::AndClear);
        let ops = bar.wrap_iter(checks.iter()).map(|check| check.result(&**device, *arithmetic)).collect();
        if replay.is_some() {
            output::note(format_args!("Replaying the plans on {id}"));
        }
        let searching =
            |what: &str| output::note(format_args!("On {id}, {what}. Looking for the first op that differs"));
        let plans = replay.map_or_else(Vec::new, |replay| replay.check(&**device, *arithmetic, searching));
        DeviceResult { device: id.clone(), name: device.name(), ops, plans }
    }
}

fn verdict(report: &Report) -> Result<(), Error> {
    let mismatch = |result: &DeviceResult| {
        Some(Error::Mismatch { device: result.device.clone(), failure: result.first_failure()? })
    };
    report.devices.iter().find_map(mismatch).map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use lockstep_conformance::report::{Mismatch, Origin, PlanResult};

    use super::*;

    #[test]
    fn a_mismatch_fails_the_command_and_is_placed() {
        let origin = Origin { step: 2, layer: Some(1), op: "linear", index: 16, width: 77 };
        let mismatch = Mismatch { step: Some(3), what: "it differs".into(), origin: Some(origin) };
        let plans = vec![PlanResult { name: "recorded".into(), mismatch: Some(mismatch), ..PlanResult::default() }];
        let device = DeviceResult { device: "cuda:0".into(), name: "a GPU".into(), ops: vec![], plans };
        let report = Report::new(false, None, vec![device], vec![]);
        let place = "step 3: it differs; it begins at step 2, layer 1, op 16 (linear, 77 wide)";
        assert_eq!(
            verdict(&report).unwrap_err().to_string(),
            format!("cuda:0 does not conform: plan recorded: {place}")
        );
        assert!(!report.passed && table::of(&report).contains(place));
    }
}
