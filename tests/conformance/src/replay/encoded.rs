//! Replay for a model's encoder, and for the model itself on what that makes.
//!
//! Each runs seeded inputs plainly, and is held to the CPU by the length of each row's error as a share of the row's.
//! It then runs them as a busy scheduler might, and must give the same bits.

use std::ops::Range;

use lockstep_core::{
    Choice, Device, Draw, Graph, PAGE_TOKENS, PageId, Pass, Position, Program, Row, SequenceId, Span, Step, TokenId,
};
use lockstep_cpu::Cpu;

use crate::{
    Arithmetic, Error, Failure, Subject,
    plan::Plan,
    random::Random,
    report::{Mismatch, PlanResult},
};

/// Tokens on either side of an image, and in a decoder's reply.
const TEXT_TOKENS: usize = 5;

pub struct Trial {
    /// Of its two plans.
    names: [&'static str; 2],
    graph: Graph,
    plain: Vec<Step>,
    expected: Vec<Row>,
}

impl Trial {
    /// None for a model with no encoder.
    pub fn all(subject: &Subject) -> Result<Vec<Trial>, Error> {
        let Some(graph) = subject.encoder.as_ref().or(subject.graph.is_encoder().then_some(&subject.graph)) else {
            return Ok(Vec::new());
        };
        let steps = inputs(&graph.clone().lower(&[])?);
        let encoder = Trial::new(["encoder", "paused"], graph, steps)?;
        if subject.encoder.is_none() {
            return Ok(vec![encoder]);
        }
        let steps = reading(&subject.graph.clone().lower(&[])?, &encoder.expected, &subject.text);
        Ok(vec![encoder, Trial::new(["its output", "in chunks"], &subject.graph, steps)?])
    }

    fn new(names: [&'static str; 2], graph: &Graph, plain: Vec<Step>) -> Result<Self, Error> {
        let cpu = Cpu::default();
        let expected = run(&cpu, &graph.clone().lower(cpu.fusions())?, &plain)?.ok_or(Error::NotFinite)?;
        Ok(Trial { names, graph: graph.clone(), plain, expected })
    }

    pub fn check(&self, device: &dyn Device, arithmetic: Arithmetic) -> Vec<PlanResult> {
        self.compare(device, arithmetic).unwrap_or_else(|failure| {
            vec![PlanResult {
                name: self.names[0].into(),
                mismatch: mismatch(&failure.to_string()),
                ..PlanResult::default()
            }]
        })
    }

    fn compare(&self, device: &dyn Device, arithmetic: Arithmetic) -> Result<Vec<PlanResult>, Failure> {
        let program = self.graph.clone().lower(device.fusions())?;
        let busy = if self.graph.is_encoder() { paused(&program, &self.plain) } else { chunked(&self.plain) };
        let (bound, mut results) = (arithmetic.bound(&program).mean_error, Vec::<PlanResult>::new());
        for (name, steps) in self.names.into_iter().zip([&self.plain, &busy]) {
            let found = run(device, &program, steps)?.filter(|rows| rows.len() == self.expected.len());
            let found = found.ok_or(Failure::Rule("a row is missing or not finite".into()))?;
            let errors: Vec<f32> =
                found.iter().zip(&self.expected).map(|(found, expected)| error(found, expected)).collect();
            let (hash, mean_error) = (hash(&found), errors.iter().sum::<f32>() / errors.len() as f32);
            let mismatch = match results.first() {
                _ if arithmetic == Arithmetic::Exact && hash != self::hash(&self.expected) => {
                    mismatch("the bits are not the CPU's")
                }
                Some(plain) if hash != plain.hash => mismatch("the bits are not those that the plain steps gave"),
                _ if mean_error > bound => mismatch(&format!("the mean error of {mean_error:.4} is over {bound}")),
                _ => None,
            };
            let (name, steps, draws, worst_error) =
                (name.into(), steps.len(), found.len(), errors.into_iter().fold(0.0, f32::max));
            results.push(PlanResult {
                name,
                steps,
                draws,
                hash,
                mean_error,
                worst_error,
                bound,
                mismatch,
                ..PlanResult::default()
            });
        }
        Ok(results)
    }
}

fn mismatch(what: &str) -> Option<Mismatch> {
    Some(Mismatch { step: None, what: what.into(), origin: None })
}

fn error(found: &[f32], expected: &[f32]) -> f32 {
    let squares = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2));
    (squares.sum::<f32>() / expected.iter().map(|x| x * x).sum::<f32>().max(f32::MIN_POSITIVE)).sqrt()
}

fn hash(rows: &[Row]) -> String {
    blake3::hash(bytemuck::cast_slice(&rows.concat())).to_hex()[..16].into()
}

/// The row of every draw, unless one is not finite.
fn run(device: &dyn Device, program: &Program, steps: &[Step]) -> Result<Option<Vec<Row>>, lockstep_core::DeviceError> {
    let plan = Plan::new(steps.into()).in_pools(program.retentions());
    let mut outcomes = Vec::new();
    plan.run(&mut *device.load(program, plan.limits)?, |_, step| outcomes.extend(step))?;
    Ok(outcomes.into_iter().map(|outcome| outcome.ok()?.logits.map(Row::from)).collect())
}

/// Each sequence has pages of its own, for up to 256 tokens.
fn span(sequence: u32, positions: Range<usize>, draws: usize) -> Span {
    Span {
        sequence: SequenceId(sequence.into()),
        start: Position(positions.start as u32),
        tokens: vec![TokenId(0); positions.len()].into(),
        pages: (16 * sequence..).take(positions.end.div_ceil(PAGE_TOKENS)).map(PageId).collect(),
        draws: vec![Draw { logits: true, ..Choice::Given(TokenId(0)).into() }; draws].into(),
        ..Span::default()
    }
}

/// Three, each in a step of its own. The longest passes the end of attention's first block.
fn inputs(encoder: &Program) -> Vec<Step> {
    let (merged, mut random) = (encoder.merged_rows(), Random::new(3));
    let input = |(sequence, least): (u32, usize)| {
        let length = least.next_multiple_of(merged);
        let given = (0..length).map(|_| Some(random.numbers(encoder.given_width(), 0.5).into())).collect();
        let turns = (0..length as u32).map(|at| [at, at / 6, at % 6]).collect();
        Step {
            spans: vec![Span { given, turns, ..span(sequence, 0..length, length / merged) }],
            pass: Pass::Encode,
            part: None,
        }
    };
    (0..).zip([2, 19, 67]).map(input).collect()
}

/// Those in one batch, which stops wherever it may.
fn paused(encoder: &Program, plain: &[Step]) -> Vec<Step> {
    let stops = encoder.stops();
    let part = |index: usize| {
        let mut spans: Vec<_> = plain.iter().flat_map(|step| step.spans.clone()).collect();
        for span in &mut spans {
            span.given.retain(|_| index == 0);
            span.draws.retain(|_| index + 1 == stops.len());
        }
        Step {
            spans,
            pass: Pass::Encode,
            part: Some(index.checked_sub(1).map_or(0, |before| stops[before])..stops[index]),
        }
    };
    (0..stops.len()).map(part).collect()
}

/// The model reads some of the encoder's rows: as its source if it has one, and otherwise as an image in its text.
fn reading(model: &Program, encoded: &[Row], text: &[TokenId]) -> Vec<Step> {
    let rows = encoded.iter().take(21).cloned().map(Some);
    let (count, none) = (rows.len(), |count| std::iter::repeat_n(None, count));
    let with_text =
        |span: Span| Span { tokens: text.iter().cycle().take(span.tokens.len()).copied().collect(), ..span };
    let step = |pass, span| Step { spans: vec![span], pass, part: None };
    if model.pass(Pass::Source).is_empty() {
        let (length, given) =
            (count + 2 * TEXT_TOKENS, none(TEXT_TOKENS).chain(rows).chain(none(TEXT_TOKENS)).collect());
        let turns = (0..length as u32).map(|at| [at / 2, at / 3, at % 4]).collect();
        return vec![step(Pass::Main, with_text(Span { given, turns, ..span(0, 0..length, length) }))];
    }
    let start = count.next_multiple_of(PAGE_TOKENS);
    let source = Span { given: rows.chain(none(start - count)).collect(), ..span(0, 0..start, 0) };
    let reply = Span { source: count as u32, ..span(0, start..start + TEXT_TOKENS, TEXT_TOKENS) };
    vec![step(Pass::Source, source), step(Pass::Main, with_text(reply))]
}

/// Those steps, cut into spans of four tokens.
fn chunked(plain: &[Step]) -> Vec<Step> {
    let chunk = |step: &Step, first: usize| {
        let whole = &step.spans[0];
        let (start, within) = (whole.start.index(), first..whole.tokens.len().min(first + 4));
        let span = Span {
            tokens: whole.tokens[within.clone()].into(),
            given: whole.given.get(within.clone()).unwrap_or_default().into(),
            turns: whole.turns.get(within.clone()).unwrap_or_default().into(),
            source: whole.source,
            ..span(0, start + first..start + within.end, within.len().min(whole.draws.len()))
        };
        Step { spans: vec![span], ..step.clone() }
    };
    plain.iter().flat_map(|step| (0..step.token_count()).step_by(4).map(move |first| chunk(step, first))).collect()
}
