//! Finds the first op at which two runs differ, by cutting the graph short after each op in turn.
//!
//! It goes in order, and does not bisect: a branch's error shrinks when it joins the residual stream, so a later op
//! can agree where an earlier one did not.

use std::collections::HashMap;

use lockstep_core::{Choice, Device, Draw, Graph, Node, Op, Pools, TokenId, Value};

use crate::{
    Failure,
    plan::{Place, Plan, Transfer, places},
    report::Origin,
};

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub device: &'a dyn Device,
    pub plan: &'a Plan,
    /// The most of its steps to run.
    pub steps: usize,
}

#[derive(Clone, Copy)]
pub enum Sameness {
    Bits,
    /// The length of the difference of two rows, as a share of the expected one's.
    Within(f32),
}

/// `None` if it was not finite.
type Row = Option<Vec<f32>>;

pub fn origin(
    graph: &Graph,
    found: Side<'_>,
    expected: Side<'_>,
    sameness: Sameness,
) -> Result<Option<Origin>, Failure> {
    let nodes = graph.nodes();
    let last_mixing = nodes.iter().rposition(|node| node.op.needs_all_tokens());
    // What RoPE makes is half in the cache, so it is judged with the attention that reads it.
    for (index, node) in nodes.iter().enumerate().filter(|(_, node)| !matches!(node.op, Op::Rope { .. })) {
        // Each op sees the rows that it sees in the whole graph, and so takes the same kernels.
        let (cut, every_token) = (graph.up_to(node.output), Some(index) <= last_mixing);
        let mut rows = HashMap::new();
        expected.run(&cut, every_token, |_, place, row| drop(rows.insert(place, row)))?;
        let mut first = None;
        found.run(&cut, every_token, |step, place, row| {
            first = first.or(rows.get(&place).filter(|expected| !sameness.holds(&row, expected)).map(|_| step));
        })?;
        if let Some(step) = first {
            let (layer, width) = (layer(graph, index), graph.width(node.output));
            return Ok(Some(Origin { step, layer, op: name(&node.op), index, width }));
        }
    }
    Ok(None)
}

impl Side<'_> {
    fn run(self, graph: &Graph, every_token: bool, mut each: impl FnMut(usize, Place, Row)) -> Result<(), Failure> {
        let mut steps = self.plan.steps[..self.steps.min(self.plan.steps.len())].to_vec();
        for span in steps.iter_mut().flat_map(|step| &mut step.spans) {
            let count = if every_token { span.tokens.len() } else { span.draws.len() };
            span.draws = vec![Draw { logits: true, ..Choice::Given(TokenId(0)).into() }; count].into();
        }
        let (program, pages) = (graph.clone().lower(self.device.fusions())?, self.plan.limits.pages);
        let plan =
            Plan { transfers: self.transfers(&self.device.capacity(&program).page_bytes), ..Plan::over(pages, steps) };
        Ok(plan.run(&mut *self.device.load(&program, plan.limits)?, |step, outcomes| {
            for (place, outcome) in places(&plan.steps[step]).zip(outcomes) {
                each(step, place, outcome.ok().and_then(|drawn| drawn.logits));
            }
        })?)
    }

    /// Those of the pools that a graph which is cut short still has something in.
    fn transfers(self, page_bytes: &Pools<u64>) -> Vec<(usize, Transfer)> {
        let is_kept = |&&(_, Transfer::Save(page, _) | Transfer::Restore(page, _)): &&(usize, Transfer)| {
            self.plan.limits.pages.locate(page).is_some_and(|(kind, _)| page_bytes[kind] > 0)
        };
        self.plan.transfers.iter().filter(is_kept).copied().collect()
    }
}

impl Sameness {
    fn holds(self, found: &Row, expected: &Row) -> bool {
        let (Some(found), Some(expected)) = (found, expected) else { return found == expected };
        let mut pairs = found.iter().zip(expected);
        match self {
            Sameness::Bits => pairs.all(|(found, expected)| found.to_bits() == expected.to_bits()),
            Sameness::Within(share) => {
                let error: f32 = pairs.map(|(found, expected)| (found - expected).powi(2)).sum();
                error <= share * share * expected.iter().map(|x| x * x).sum::<f32>()
            }
        }
    }
}

fn name(op: &Op<Value>) -> &'static str {
    if let Op::Map(map) = op { map.name() } else { op.name() }
}

/// A layer begins at the last norm before its attention or scan, and the head at the graph's last norm. A norm of
/// less than the embedding's width, such as a latent's, is inside a layer.
fn layer(graph: &Graph, index: usize) -> Option<usize> {
    let nodes = graph.nodes();
    let is_outer_norm = |node: &Node<Value>| {
        matches!(node.op, Op::Norm { .. }) && graph.width(node.output) >= graph.width(nodes[0].output)
    };
    let norm_before = |end: usize| nodes[..end].iter().rposition(is_outer_norm);
    let mixers = (0..nodes.len()).filter(|&at| matches!(nodes[at].op, Op::Attention { .. } | Op::Scan { .. }));
    let begun = mixers.filter(|&at| norm_before(at).unwrap_or(at) <= index).count();
    begun.checked_sub(1).filter(|_| norm_before(nodes.len()).is_none_or(|head| index < head))
}
