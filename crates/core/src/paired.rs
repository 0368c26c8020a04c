//! A model and its encoder as one executor.
//!
//! Each is a program of its own, with its own scratch and limits, so an encoder's pass can stop between two nodes for any
//! number of the model's steps. What passes from one to the other goes through the host.

use std::{collections::VecDeque, sync::Arc};

use crate::{DeviceError, Executor, Outcome, PageId, Pass, Step, adapter::Adapter};

/// Sends [`Pass::Encode`] to the encoder, and all else to the model.
pub struct Paired {
    model: Box<dyn Executor>,
    encoder: Box<dyn Executor>,
    /// Of the steps that are sampled and not yet waited for.
    passes: VecDeque<Pass>,
}

impl Paired {
    /// Neither has anything in flight.
    pub fn new(model: Box<dyn Executor>, encoder: Box<dyn Executor>) -> Self {
        Paired { model, encoder, passes: VecDeque::new() }
    }

    fn of(&mut self, pass: Pass) -> &mut dyn Executor {
        if pass == Pass::Encode { &mut *self.encoder } else { &mut *self.model }
    }
}

impl Executor for Paired {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.of(step.pass).forward(step)
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.of(step.pass).sample(step).map(|()| self.passes.push_back(step.pass))
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        let pass = self.passes.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)?;
        self.of(pass).wait()
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        self.model.save(pages)
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.model.saved()
    }

    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        self.model.restore(pages)
    }

    fn copy(&mut self, pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        self.model.copy(pages)
    }

    fn adapt(&mut self, slot: u8, adapter: &Arc<Adapter>) -> Result<(), DeviceError> {
        self.model.adapt(slot, adapter)?;
        self.encoder.adapt(slot, adapter.encoder().ok_or(DeviceError::InvalidStep("an adapter has no encoder"))?)
    }
}
