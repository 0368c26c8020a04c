//! Beam search. Each beam is an ordinary sequence, which **rests** after each draw until the others have made theirs.
//! The beams are then replaced by their best continuations, which share their parents' pages.
//!
//! So beams run in any step, and are preempted one by one like anything else. A resting beam gives way to any sequence
//! that waits for room, so a search goes on even where only one beam fits at a time.

mod search;

use std::time::Duration;

pub use search::{Beams, Stopping, Stops};
use search::{Candidate, Search, best_tokens};

use super::{Ending, Scheduler, Update, sequence::Sequence};
use crate::{Drawn, Logprobs, MAX_TOP_LOGPROBS, SequenceId, TokenId};

/// What makes a sequence a beam.
#[derive(Clone, Debug)]
pub(super) struct Beam {
    /// The id of its search's first choice.
    pub search: SequenceId,
    /// How many of the likeliest tokens its draws must show.
    pub breadth: usize,
    /// Its latest draw, while it rests.
    pub drawn: Option<Drawn>,
}

/// A search in the scheduler.
#[derive(Debug)]
pub(super) struct Searching {
    search: Search,
    /// Those that have not been cancelled.
    choices: Vec<SequenceId>,
    /// The others' ids follow.
    first_beam: u64,
    deadline: Option<Duration>,
    logprobs: Option<u8>,
    /// What became of the prompt.
    prompt: Update,
}

impl Beam {
    /// The alternatives that a draw reports, given those that the job asked for, and whether it needs all logits too.
    pub fn reports(&self, asked: Option<u8>, is_adjusted: bool) -> (Option<u8>, bool) {
        let needs_all = is_adjusted || self.breadth > MAX_TOP_LOGPROBS;
        (Some(if needs_all { 0 } else { self.breadth as u8 }).max(asked), needs_all)
    }
}

impl Searching {
    fn beam_ids(&self) -> impl Iterator<Item = SequenceId> + use<> {
        (self.first_beam..).take(self.search.running()).map(SequenceId)
    }

    fn candidates(&self, beam: usize, sequence: &Sequence) -> Vec<Candidate> {
        let Some(drawn) = sequence.beam.as_ref().and_then(|beam| beam.drawn.as_ref()) else { return Vec::new() };
        let candidate = |(token, chosen, score): (TokenId, f32, f32)| {
            let top = |count: u8| drawn.logprobs.iter().flat_map(|all| &all.top).take(count.into()).copied().collect();
            let logprobs = self.logprobs.map(|count| Logprobs { chosen, top: top(count) });
            Candidate { beam, drawn: Drawn { token, logprobs, logits: None }, score }
        };
        best_tokens(drawn, &sequence.guessing_draw(&[]).adjustments, self.search.breadth_each)
            .into_iter()
            .map(candidate)
            .collect()
    }
}

impl Scheduler {
    /// `sequence` has the id of the first of `choices`, and becomes the first beam.
    pub(super) fn start_search(&mut self, mut sequence: Sequence, beams: Beams, choices: usize) -> Vec<SequenceId> {
        let (id, first_beam) = (sequence.id, self.next_id);
        self.next_id += beams.width as u64;
        let search = Search::new(beams, sequence.stop_count(), sequence.max_tokens());
        let choices: Vec<_> = (id.0..).take(choices).map(SequenceId).collect();
        let (deadline, logprobs, prompt) = (sequence.deadline.take(), sequence.logprobs(), sequence.update(None));
        self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
        sequence.become_beam(SequenceId(first_beam), Beam { search: id, breadth: search.breadth_each, drawn: None });
        self.enqueue(sequence);
        self.searches
            .insert(id, Searching { search, choices: choices.clone(), first_beam, deadline, logprobs, prompt });
        choices
    }

    /// Turns what a step did for a beam into what it did for the search's choices.
    pub(super) fn settle_beam(&mut self, id: SequenceId, update: Update) -> Vec<Update> {
        // It was preempted with its draw in flight.
        if self.waiting.get_mut(update.sequence).is_some_and(|beam| beam.is_resting()) {
            self.waiting.remove(update.sequence).into_iter().for_each(|beam| self.enqueue(beam));
        }
        let Some(searching) = self.searches.get_mut(&id) else { return Vec::new() };
        let (mut updates, cut) = (Vec::new(), update.ending);
        if update.prefilled.is_some() || !update.scored.is_empty() {
            let update = Update { ending: None, ..update };
            updates.extend(searching.choices.iter().map(|&sequence| Update { sequence, ..update.clone() }));
            searching.prompt = Update { prefilled: None, scored: Vec::new(), ..update };
        }
        if cut.is_some() {
            updates.extend(self.end_search(id, cut));
            return updates;
        }
        let is_resting = |id| {
            self.index_of(id)
                .map(|index| &self.running[index])
                .or(self.paused.get(&id))
                .is_some_and(Sequence::is_resting)
        };
        if self.searches[&id].beam_ids().all(is_resting) {
            updates.extend(self.advance_search(id));
        }
        updates
    }

    fn advance_search(&mut self, id: SequenceId) -> Vec<Update> {
        let mut parents: Vec<_> = self.searches[&id].beam_ids().filter_map(|beam| self.remove(beam)).collect();
        let searching = self.searches.get_mut(&id).expect("the search has just been found");
        let candidates =
            parents.iter().enumerate().flat_map(|(beam, parent)| searching.candidates(beam, parent)).collect();
        let stops = searching.search.beams.stops.clone();
        let ends = |beam: usize, token| {
            let reply = &parents[beam].tokens[parents[beam].prompt_length()..];
            match parents[beam].stops_at(token) {
                true => Some(Ending::StopToken),
                false => stops.as_ref().filter(|stops| stops.ends(reply, token)).map(|_| Ending::Length),
            }
        };
        let (children, first_beam) = (searching.search.advance(candidates, ends), searching.first_beam);
        if children.is_empty() {
            parents.iter_mut().for_each(|parent| self.retire(parent, false));
            return self.end_search(id, None);
        }
        let mut parents: Vec<_> = parents.into_iter().map(Some).collect();
        for (index, &(parent, token)) in children.iter().enumerate() {
            let is_last = children[index + 1..].iter().all(|&(other, _)| other != parent);
            let child = if is_last {
                parents[parent].take()
            } else {
                parents[parent].as_mut().map(|parent| parent.share(&mut self.cache))
            };
            let mut child = child.expect("only its last child takes a parent's place");
            child.continue_beam(SequenceId(first_beam + index as u64), token);
            if child.planned > 0 && self.running.len() < self.settings.max_running {
                self.running.insert(self.running.partition_point(|other| other.id < child.id), child);
            } else {
                child.release(&mut self.cache);
                self.enqueue(child);
            }
        }
        parents.iter_mut().flatten().for_each(|parent| self.retire(parent, false));
        Vec::new()
    }

    /// Reports each choice's result. The search is `cut` short for this reason, unless it is over.
    pub(super) fn end_search(&mut self, id: SequenceId, cut: Option<Ending>) -> Vec<Update> {
        let Some(searching) = self.searches.remove(&id) else { return Vec::new() };
        searching.deadline.map(|deadline| self.deadlines.remove(&(deadline, id)));
        searching.beam_ids().for_each(|beam| drop(self.end(beam, cut.unwrap_or(Ending::Length))));
        let is_spoiled = matches!(cut, Some(Ending::NotFinite | Ending::Fault));
        let (results, mut updates) = (if is_spoiled { Vec::new() } else { searching.search.results(cut) }, Vec::new());
        for sequence in searching.choices {
            let none = (Vec::new(), cut.unwrap_or(Ending::Length));
            let (tokens, ending) = results.get((sequence.0 - id.0) as usize).cloned().unwrap_or(none);
            let (update, mut tokens) = (Update { sequence, ..searching.prompt.clone() }, tokens.into_iter());
            let last = Update { generated: tokens.next_back(), ending: Some(ending), ..update.clone() };
            updates.extend(tokens.map(|drawn| Update { generated: Some(drawn), ..update.clone() }).chain([last]));
        }
        updates
    }

    /// Cancels one choice of a search, which ends with the last of them.
    pub(super) fn cancel_choice(&mut self, choice: SequenceId) -> Option<Update> {
        let (&id, searching) = self.searches.range_mut(..=choice).next_back()?;
        searching.choices.remove(searching.choices.iter().position(|&open| open == choice)?);
        let update = Update { sequence: choice, ending: Some(Ending::Cancelled), ..searching.prompt.clone() };
        if searching.choices.is_empty() {
            self.end_search(id, Some(Ending::Cancelled));
        }
        Some(update)
    }

    /// Has every resting beam give up its pages. Returns whether there were any.
    pub(super) fn park_resting(&mut self) -> bool {
        if self.searches.is_empty() {
            return false;
        }
        let resting: Vec<_> = self.running.extract_if(.., |sequence| sequence.is_resting()).collect();
        let any = !resting.is_empty();
        for mut beam in resting {
            beam.release(&mut self.cache);
            self.enqueue(beam);
        }
        any
    }
}
