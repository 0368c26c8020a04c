//! Sequences that hold no pages, by age and by length. Nothing here looks at more than a few of them.

use std::collections::{BTreeMap, BTreeSet};

use super::sequence::Sequence;
use crate::SequenceId;

#[derive(Debug, Default)]
pub(super) struct Queue {
    by_age: BTreeMap<SequenceId, (usize, Box<Sequence>)>,
    by_length: BTreeSet<(usize, SequenceId)>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    /// `length` is how many tokens it is expected to compute before its next draw.
    pub fn insert(&mut self, sequence: Sequence, length: usize) {
        self.by_length.insert((length, sequence.id));
        self.by_age.insert(sequence.id, (length, Box::new(sequence)));
    }

    pub fn remove(&mut self, id: SequenceId) -> Option<Sequence> {
        let (length, sequence) = self.by_age.remove(&id)?;
        self.by_length.remove(&(length, id));
        Some(*sequence)
    }

    pub fn get_mut(&mut self, id: SequenceId) -> Option<&mut Sequence> {
        self.by_age.get_mut(&id).map(|(_, sequence)| &mut **sequence)
    }

    pub fn oldest(&self) -> Option<SequenceId> {
        self.by_age.first_key_value().map(|(&id, _)| id)
    }

    /// Each length and id, shortest first.
    pub fn by_length(&self) -> impl Iterator<Item = (usize, SequenceId)> {
        self.by_length.iter().copied()
    }
}
