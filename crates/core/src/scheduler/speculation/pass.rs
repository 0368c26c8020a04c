//! Guesses with the program's own drafting pass, in the pages that the step is about to write.

use super::{Ask, Drafter};
use crate::{DeviceError, Executor, Pass, Position, Program, Span, Step, TokenId};

/// Runs [`Pass::Draft`] once for each guess.
#[derive(Debug)]
pub struct DraftPass {
    pub(in super::super) vocabulary: usize,
    /// If so, each run starts where the state was left. Otherwise it needs only the latest token.
    pub(in super::super) is_recurrent: bool,
    pub(in super::super) cost: f64,
}

impl DraftPass {
    /// For a program that has such a pass.
    pub fn new(program: &Program) -> Self {
        let [main, draft] = [Pass::Main, Pass::Draft].map(|pass| program.active_bytes(pass));
        DraftPass { vocabulary: program.vocabulary(), is_recurrent: program.recurs(Pass::Draft), cost: draft / main }
    }

    fn span(&self, ask: &Ask<'_>, guesses: &[TokenId]) -> Span {
        let all = ask.span.tokens.iter().chain(guesses).copied();
        let (end, count) = (ask.span.end() + guesses.len(), if self.is_recurrent { all.clone().count() } else { 1 });
        Span {
            start: Position((end - count) as u32),
            tokens: all.skip(end - count - ask.span.start.index()).collect(),
            draft: count as u32,
            pages: ask.sequence.holding.pages_to(end),
            draws: [ask.sequence.guessing_draw(guesses)].into(),
            given: Vec::new(),
            turns: ask.sequence.inputs.turns(end - count..end),
            ..*ask.span
        }
    }
}

impl Drafter for DraftPass {
    fn cost(&self) -> f64 {
        self.cost
    }

    fn propose(&mut self, asks: &[Ask<'_>], target: &mut dyn Executor) -> Result<Vec<Vec<TokenId>>, DeviceError> {
        let mut drafts = vec![Vec::new(); asks.len()];
        for depth in 0.. {
            // One whose last run gave nothing that can be embedded stops there.
            let goes_on = |&index: &usize| drafts[index].len() == depth && depth < asks[index].count;
            let going: Vec<_> = (0..asks.len()).filter(goes_on).collect();
            if going.is_empty() {
                break;
            }
            let spans = going.iter().map(|&index| self.span(&asks[index], &drafts[index])).collect();
            for (index, outcome) in going.into_iter().zip(target.run(&Step { spans, pass: Pass::Draft, part: None })?) {
                drafts[index]
                    .extend(outcome.ok().map(|drawn| drawn.token).filter(|token| token.index() < self.vocabulary));
            }
        }
        Ok(drafts)
    }
}
