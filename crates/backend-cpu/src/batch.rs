//! What a forward pass needs of a step, row by row.

use std::ops::Range;

use lockstep_core::{PAGE_TOKENS, Pools, Span, StateKind, Step, TokenId};

use crate::ops::{
    adapt::{Team, teams},
    recurrent::Passage,
    rope::Place,
};

pub struct Batch {
    /// Without its draws.
    pub step: Step,
    pub nodes: Range<usize>,
    pub tokens: Vec<TokenId>,
    /// Each token's, in each pool of attention.
    pub places: Pools<Vec<Place>>,
    /// Each span's, if there is a recurrent pool.
    pub passages: Vec<Passage>,
    pub draw_rows: Vec<usize>,
    /// Of the tokens' rows, and of the draws'.
    pub teams: [Vec<Team>; 2],
}

impl Batch {
    pub fn new(step: &Step, nodes: Range<usize>, pages: &Pools<usize>) -> Self {
        let (mut places, mut passages) = (Pools::<Vec<_>>::default(), Vec::new());
        for (first_row, span) in step.spans_with_rows() {
            for kind in pages.kinds() {
                let page_at = |position: usize| pages.table(kind, span)[position / PAGE_TOKENS];
                if kind == StateKind::Recurrent {
                    let index = |position| pages.index_in(kind, page_at(position)).unwrap_or(0);
                    let (from, known) =
                        (span.start.index().checked_sub(1).map(index), span.known_end() - span.start.index());
                    let to = (known > 0).then(|| index(span.known_end() - 1));
                    passages.push(Passage { first_row, tokens: span.tokens.len(), known, from, to });
                } else {
                    let place = |position| Place { position, page: page_at(position), turn: span.turn(position) };
                    places[kind].extend((span.start.index()..span.end()).map(place));
                }
            }
        }
        let tokens = step.spans.iter().flat_map(|span| &span.tokens).copied().collect();
        let bare = |span: &Span| Span {
            tokens: span.tokens.clone(),
            pages: span.pages.clone(),
            draws: Default::default(),
            given: span.given.clone(),
            turns: Vec::new(),
            ..*span
        };
        let spans = step.spans.iter().map(bare).collect();
        let slots = |rows: fn(&Span) -> usize| {
            step.spans.iter().flat_map(move |span| std::iter::repeat_n(span.adapter, rows(span)))
        };
        Batch {
            nodes,
            step: Step { spans, pass: step.pass, part: None },
            teams: [teams(slots(|span| span.tokens.len())), teams(slots(|span| span.draws.len()))],
            tokens,
            places,
            passages,
            draw_rows: step.draw_rows().collect(),
        }
    }
}
