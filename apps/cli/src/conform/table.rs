//! The report, for people to read.

use lockstep_conformance::report::{DeviceResult, Flip, PlanResult, Replayed, Report};

/// The JSON has them all.
const FLIPS_SHOWN: usize = 5;

pub fn of(report: &Report) -> String {
    let mut paragraphs: Vec<Vec<String>> = report.replay.iter().map(|replay| vec![heading(replay)]).collect();
    paragraphs.extend(report.devices.iter().map(|result| device(result, report.exact)));
    paragraphs.push(report.unusable.iter().map(|it| format!("{:<7} not tested: {}", it.device, it.reason)).collect());
    paragraphs.push(vec![if report.passed { "Every device tested conforms." } else { "FAILED" }.into()]);
    paragraphs
        .iter()
        .filter(|lines| !lines.is_empty())
        .map(|lines| lines.join("\n") + "\n")
        .collect::<Vec<_>>()
        .join("\n")
}

fn heading(Replayed { model, sequences, preemptions, .. }: &Replayed) -> String {
    if sequences.is_empty() {
        return format!("Model: {model}, which is only an encoder.");
    }
    format!("Model: {model}. Sequence lengths: {sequences:?}. Preemptions in the recorded plan: {preemptions}.")
}

fn device(DeviceResult { device, name, ops, plans }: &DeviceResult, exact: bool) -> Vec<String> {
    let mut lines = vec![format!("{device:<7} {name}")];
    if !ops.is_empty() {
        let failed: Vec<_> =
            ops.iter().filter_map(|op| Some(format!("    FAILED {}: {}", op.name, op.failure.as_ref()?))).collect();
        lines.push(format!("  {} of {} op cases pass", ops.len() - failed.len(), ops.len()));
        lines.extend(failed);
    }
    if exact && !plans.is_empty() && plans.iter().all(|plan| plan.mismatch.is_none()) {
        let (count, draws) = (plans.len(), plans.iter().map(|plan| plan.draws).sum::<usize>());
        lines.push(format!(
            "  {count} plans and {draws} draws have the CPU's bits; the hash of all positions is {}",
            plans[0].hash
        ));
    } else if !plans.is_empty() {
        lines.push("  plan         steps  draws  mean error  bound    worst  near-ties  flipped".into());
        lines.extend(plans.iter().map(row));
        // The other plans give the same bits, and so flip the same near-ties.
        let flips = &plans[0].flips;
        lines.extend(flips.iter().take(FLIPS_SHOWN).map(flip));
        lines.extend(
            (flips.len() > FLIPS_SHOWN)
                .then(|| format!("    and {} more, which --json lists", flips.len() - FLIPS_SHOWN)),
        );
        lines.extend(
            plans.iter().filter_map(|plan| Some(format!("    FAILED {}: {}", plan.name, plan.mismatch.as_ref()?))),
        );
    }
    lines
}

fn row(plan: &PlanResult) -> String {
    let PlanResult { name, steps, draws, mean_error, bound, worst_error, near_ties, .. } = plan;
    if *draws == 0 && plan.mismatch.is_some() {
        return format!("  {name:<12}{steps:>6}  did not run");
    }
    let (flips, verdict) = (plan.flips.len(), if plan.mismatch.is_some() { "FAILED" } else { "ok" });
    let errors = format!("{mean_error:>12.5}{bound:>7.2}{worst_error:>9.5}");
    format!("  {name:<12}{steps:>6}{draws:>7}{errors}{near_ties:>11}{flips:>9}  {verdict}")
}

fn flip(Flip { sequence, position, expected, found, margin }: &Flip) -> String {
    format!(
        "    near-tie at position {position} of sequence {sequence}: token {found}, not {expected}, which led by {margin:.5}"
    )
}
