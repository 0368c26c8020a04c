//! The head that some checkpoints have for multi-token prediction: one more layer, which takes a token and the state of
//! the token before to a guess at the next. Its tensors go by DeepSeek's names.

use lockstep_core::Value;

use super::{Builder, Built, builder::Tables};
use crate::Error;

impl Builder<'_> {
    /// As [`logits`](Self::logits), and then the head if one is wanted. `layer` adds its layer.
    pub fn logits_and_head(
        mut self,
        x: Value,
        layer: impl FnOnce(&mut Self, Value) -> Result<Value, Error>,
    ) -> Result<Built, Error> {
        let (hidden, Tables { embedding, head }) = (self.end_layers(x, 1.0)?, self.tables());
        self.graph.linear(hidden, head, None)?;
        self.prefix = format!("model.layers.{}.", self.decoder.layers);
        if self.checkpoint.wanted.head && self.checkpoint.has(&self.name("eh_proj.weight")) {
            self.built.has_head = true;
            let (before, token) = (self.graph.begin_head(hidden), self.graph.embed(embedding));
            let (token, before) = (self.norm(token, "enorm")?, self.norm(before, "hnorm")?);
            let both = self.graph.join(token, before);
            let x = self.project(both, &[("eh_proj", self.decoder.width)], false)?;
            let x = layer(&mut self, x)?;
            let hidden = self.norm(x, "shared_head.norm")?;
            let hidden = self.graph.keep(hidden)?;
            self.graph.linear(hidden, head, None)?;
        }
        Ok(self.finish())
    }
}
