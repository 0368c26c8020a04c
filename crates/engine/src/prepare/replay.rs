//! Turns a request and an earlier reply to it into one job. The tokens are known, so every mask can be made beforehand.

use std::{cell::RefCell, time::Duration};

use lockstep_core::{TokenId, scheduler::Job};

use super::{Prepared, Preparer};
use crate::{Error, Event, Request, guide::Guide};

impl Preparer {
    /// Also returns the reply's text, and whether the request ends there.
    pub fn replay(&self, request: Request, reply: &[u32], now: Duration) -> Result<(Prepared, String, bool), Error> {
        let Prepared { mut job, prompt, pooling, mut choices } = self.prepare(request, 1, now)?.remove(0);
        if job.beams.is_some() {
            return Err(Error::invalid(
                "num_beams",
                "a search with num_beams cannot be checked in one pass; run it again",
            ));
        }
        let (mut output, mut guide) = choices.remove(0);
        let (unread, text) = (output.clone(), RefCell::new(String::new()));
        let keep = |event| {
            if let Event::Text(more) = event {
                *text.borrow_mut() += &more;
            }
        };

        let reply = &reply[..reply.len().min(job.max_tokens)];
        if reply.is_empty() {
            return Err(Error::invalid("reply", "the reply has no tokens, or max_tokens allows none"));
        }
        if job.prompt.len() + reply.len() > self.context {
            return Err(self.too_long("prompt", format!("{}, and its reply {},", job.prompt.len(), reply.len())));
        }
        let (mut masks, mut mask, mut is_whole) = (Vec::new(), job.mask.take(), reply.len() == job.max_tokens);
        for token in reply.iter().copied().map(TokenId) {
            let is_possible = token.index() < self.vocabulary && mask.as_ref().is_none_or(|mask| mask.allows(token));
            masks.push(mask);
            if !is_possible {
                break;
            }
            let was_thinking = output.is_thinking();
            let mut read = || {
                output.push(token, &keep);
                Ok::<_, Error>(guide.accept(token, was_thinking)? || output.has_ended())
            };
            if job.stop_tokens.contains(&token) || read()? {
                is_whole = true;
                break;
            }
            mask = guide.mask(output.is_thinking())?;
        }
        output.flush(&keep);
        job.prompt.extend(reply[..masks.len() - 1].iter().copied().map(TokenId));
        let job = Job { replayed: masks.into(), max_tokens: 1, prompt_logprobs: None, ..job };
        Ok((Prepared { job, prompt, pooling, choices: vec![(unread, Guide::default())] }, text.into_inner(), is_whole))
    }
}
