//! Narrows a reply's next token: to what its grammar allows, or to the tag that ends thinking once that is over budget.

use std::collections::VecDeque;

use lockstep_core::{Mask, TokenId};
use lockstep_text::Matcher;

use crate::Error;

#[derive(Clone, Debug, Default)]
pub(crate) struct Guide {
    /// With the part of the request to blame if it fails.
    pub grammar: Option<(Matcher, &'static str)>,
    pub budget: Option<Budget>,
}

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    /// Tokens that thinking may still take.
    pub left: usize,
    /// The tokens of the closing tag, next first. They go round, since a reply with channels can start another thought.
    pub closing: VecDeque<TokenId>,
    pub logits: usize,
}

impl Guide {
    /// Whether any token may ever need a mask.
    pub fn is_active(&self) -> bool {
        self.grammar.is_some() || self.budget.is_some()
    }

    /// A copy to try guesses on, whose work counts against no limit of this one.
    pub fn fork(&self) -> Self {
        Guide {
            grammar: self.grammar.as_ref().map(|(matcher, field)| (matcher.fork(), *field)),
            budget: self.budget.clone(),
        }
    }

    /// Whether [`mask`](Self::mask) has anything to say.
    pub fn has_mask(&self, thinking: bool) -> bool {
        self.grammar.is_some() || self.budget.as_ref().is_some_and(|budget| thinking && budget.left == 0)
    }

    pub fn mask(&mut self, thinking: bool) -> Result<Option<Mask>, Error> {
        let allowed = |(matcher, field): &mut (Matcher, &'static str)| {
            matcher.mask().map_err(|cause| Error::invalid(field, cause))
        };
        let mask = self.grammar.as_mut().map(allowed).transpose()?.map(|words| Mask(words.into()));
        let Some(budget) = self.budget.as_ref().filter(|budget| thinking && budget.left == 0) else { return Ok(mask) };
        // A grammar allows the tag anywhere in a thought but in the middle of a character.
        let next = budget.closing.front().filter(|&&token| mask.as_ref().is_none_or(|mask| mask.allows(token)));
        Ok(next.map(|&token| Mask::of([token], budget.logits)).or(mask))
    }

    /// Takes in a token, which was drawn while `thinking` or not. Returns whether the grammar is complete.
    pub fn accept(&mut self, token: TokenId, thinking: bool) -> Result<bool, Error> {
        if let Some(budget) = self.budget.as_mut().filter(|_| thinking) {
            let was_forced = budget.left == 0 && budget.closing.front() == Some(&token);
            budget.closing.rotate_left(was_forced.into());
            budget.left = budget.left.saturating_sub(1);
        }
        let Some((matcher, field)) = &mut self.grammar else { return Ok(false) };
        matcher.accept(token.0).map_err(|cause| Error::invalid(field, cause))
    }
}
