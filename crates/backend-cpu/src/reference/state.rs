//! What the reference keeps between steps, and its pages as they are saved. Reading what nothing wrote is an error.

use std::collections::HashMap;

use half::f16;
use lockstep_core::{CacheLayer, Heads, PAGE_TOKENS, PageId, Pools, Program, StateKind, StateLayer};

use super::ops::KeyValue;

pub type Slot = (CacheLayer, PageId, usize);

/// Fills a saved slot that nothing has written. It is a NaN, and not the one that NaNs are saved as.
const UNWRITTEN: u16 = u16::MAX;

#[derive(Default)]
pub struct State {
    pub entries: HashMap<Slot, KeyValue>,
    pub running: HashMap<(StateLayer, PageId), Vec<f32>>,
    /// By page and by place in it.
    pub trace: HashMap<(PageId, usize), Vec<u16>>,
}

/// Keys and values are saved in f16, which holds what any format does.
pub fn page_bytes(program: &Program) -> Pools<u64> {
    program.page_bytes(|heads| (heads.page_numbers() * size_of::<f16>()) as u64)
}

/// A page's slots in the order that they are saved, each with its layer's heads.
fn slots(program: &Program, kind: StateKind, page: PageId) -> impl Iterator<Item = (Slot, &Heads)> {
    let layers = (0..).map(CacheLayer).zip(program.layers()).filter(move |(_, heads)| heads.kind() == kind);
    layers.flat_map(move |(layer, heads)| (0..PAGE_TOKENS).map(move |at| ((layer, page, at), heads)))
}

fn running_layers(program: &Program) -> impl Iterator<Item = (StateLayer, usize)> {
    (0..).map(StateLayer).zip(program.states().iter().copied())
}

impl State {
    pub fn save(&self, program: &Program, kind: StateKind, page: PageId) -> Vec<u8> {
        if kind == StateKind::Recurrent {
            let layer = |(layer, length)| self.running.get(&(layer, page)).cloned().unwrap_or(vec![f32::NAN; length]);
            return running_layers(program).flat_map(layer).flat_map(f32::to_le_bytes).collect();
        }
        let bits = |&x: &f32| if x.is_nan() { f16::NAN } else { f16::from_f32(x) }.to_bits();
        let numbers = slots(program, kind, page).flat_map(|(slot, heads)| match self.entries.get(&slot) {
            Some(entry) => entry.keys.iter().chain(&entry.values).map(bits).collect(),
            None => vec![UNWRITTEN; heads.page_numbers() / PAGE_TOKENS],
        });
        let kept = |at| self.trace.get(&(page, at)).cloned().unwrap_or(vec![UNWRITTEN; program.trace_length()]);
        let trace = (0..PAGE_TOKENS).filter(|_| kind == StateKind::Full).flat_map(kept);
        numbers.chain(trace).flat_map(u16::to_le_bytes).collect()
    }

    pub fn restore(&mut self, program: &Program, kind: StateKind, page: PageId, contents: &[u8]) {
        if kind == StateKind::Recurrent {
            let mut numbers = contents.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            let layer = |(layer, length)| ((layer, page), numbers.by_ref().take(length).collect());
            return self.running.extend(running_layers(program).map(layer));
        }
        let mut numbers = contents.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes));
        for (slot, heads) in slots(program, kind, page) {
            let [keys, values] = [heads.key_width, heads.stored_value_width()]
                .map(|width| numbers.by_ref().take(heads.kv * width).collect::<Vec<_>>());
            let widen = |numbers: &[f16]| numbers.iter().map(|x| x.to_f32()).collect();
            match keys[0].to_bits() {
                UNWRITTEN => self.entries.remove(&slot),
                _ => self.entries.insert(slot, KeyValue { keys: widen(&keys), values: widen(&values) }),
            };
        }
        for at in (0..PAGE_TOKENS).filter(|_| kind == StateKind::Full) {
            self.trace.insert((page, at), numbers.by_ref().take(program.trace_length()).map(f16::to_bits).collect());
        }
    }
}
