//! Ops together with the tensors that transformers' modules store for them.

use std::ops::Range;

use lockstep_core::{CacheLayer, Dtype, Graph, Matrix, Rotary, RotaryId, Tensor, Value, Weight};

use super::Decoder;
use crate::{
    Error,
    checkpoint::Checkpoint,
    peft::{Module, Targets},
    views,
};

pub const EMBEDDING: &str = "model.embed_tokens.weight";
pub const HEAD: &str = "lm_head.weight";

pub struct Builder<'a> {
    pub graph: Graph,
    pub checkpoint: &'a mut Checkpoint,
    pub decoder: Decoder,
    /// Goes before each module's name.
    pub(super) prefix: String,
    /// Added to each stored gain.
    gain_offset: f32,
    rotaries: Vec<(Rotary, RotaryId)>,
    /// An encoder has none.
    tables: Option<Tables>,
    /// The one layer of the cache that all an encoder's layers use in turn.
    pub(super) reused: Option<CacheLayer>,
    /// All but the graph.
    pub(super) built: Built,
}

#[derive(Clone, Copy)]
pub(super) struct Tables {
    pub embedding: Weight,
    pub head: Weight,
}

/// A model, and what is known of it besides its ops.
#[derive(Default)]
pub struct Built {
    pub graph: Graph,
    /// The residual stream before each layer, and after the last.
    pub stream: Vec<Value>,
    pub targets: Targets,
    pub has_head: bool,
}

/// The tensors of a linear module.
#[derive(Clone)]
pub struct Linear {
    pub matrix: Tensor,
    pub bias: Option<Tensor>,
    /// Present if adapters may change it.
    pub module: Option<Module>,
}

impl Linear {
    pub fn new(matrix: Tensor, bias: Option<Tensor>) -> Self {
        Linear { matrix, bias, module: None }
    }

    /// Rearranges its outputs.
    pub fn map(&self, rows: impl Fn(Tensor) -> Tensor) -> Linear {
        let mut module = self.module.clone();
        module.iter_mut().for_each(|module| module.rows = rows(module.rows.clone()));
        Linear { matrix: rows(self.matrix.clone()), bias: self.bias.clone().map(rows), module }
    }

    /// Outputs `within` of each of its `count` heads.
    pub fn of_each(&self, count: usize, within: Range<usize>) -> Linear {
        self.map(|tensor| views::of_each(tensor, count, within.clone()))
    }
}

impl<'a> Builder<'a> {
    /// Starts an encoder, whose modules' names begin with `prefix`.
    pub fn encoder(checkpoint: &'a mut Checkpoint, sizes: Decoder, prefix: &str) -> Self {
        Builder {
            graph: Graph::encoder(),
            checkpoint,
            decoder: sizes,
            prefix: prefix.into(),
            gain_offset: 0.0,
            rotaries: Vec::new(),
            tables: None,
            reused: None,
            built: Built::default(),
        }
    }

    /// Starts a graph, and returns the embedding of its tokens.
    ///
    /// A tied embedding and head may be stored under either name or both, and are then one weight. If the two differ
    /// they are not tied, whatever the config says.
    pub fn embed(checkpoint: &'a mut Checkpoint, decoder: Decoder) -> Result<(Self, Value), Error> {
        let Decoder { vocabulary, width, tied, .. } = decoder;
        let mut graph = Graph::new(checkpoint.precision.cache);
        if tied {
            checkpoint.drop_if_copy(HEAD, EMBEDDING);
        }
        let stored = [EMBEDDING, HEAD].map(|name| checkpoint.has(name));
        let mut weight = |name| Ok::<_, Error>(graph.weight(checkpoint.table(name, vocabulary, width)?));
        let (embedding, head) = match stored {
            [_, false] if tied => weight(EMBEDDING).map(|both| (both, both))?,
            [false, true] if tied => weight(HEAD).map(|both| (both, both))?,
            _ => (weight(EMBEDDING)?, weight(HEAD)?),
        };
        let x = graph.embed(embedding);
        let x = if checkpoint.takes_images { graph.given_or(x) } else { x };
        Ok((
            Builder {
                graph,
                tables: Some(Tables { embedding, head }),
                ..Builder::encoder(checkpoint, decoder, "model.")
            },
            x,
        ))
    }

    pub(super) fn tables(&self) -> Tables {
        self.tables.expect("only a graph that embeds tokens has logits")
    }

    /// The output head.
    pub fn head(&mut self, h: Value) -> Result<Value, Error> {
        Ok(self.graph.linear(h, self.tables().head, None)?)
    }

    /// Ends the graph with the last norm and the head, whose logits are multiplied by `factor` and then kept within `cap`.
    pub fn logits(mut self, x: Value, factor: f32, cap: Option<f32>) -> Result<Built, Error> {
        let h = self.end_layers(x, factor)?;
        let logits = self.head(h)?;
        if let Some(cap) = cap {
            self.graph.soft_cap(logits, cap);
        }
        Ok(self.finish())
    }

    /// The last norm.
    pub(super) fn end_layers(&mut self, x: Value, factor: f32) -> Result<Value, Error> {
        self.built.stream.push(x);
        self.prefix = "model.".into();
        self.scaled_norm(x, "norm.weight", factor)
    }

    pub fn finish(self) -> Built {
        Built { graph: self.graph, ..self.built }
    }

    /// From here on, modules are those of this layer, whose input is `x`.
    pub fn enter_layer(&mut self, layer: usize, x: Value) {
        self.built.stream.push(x);
        self.prefix = format!("model.layers.{layer}.");
    }

    /// From here on, modules' names begin with `prefix`.
    pub fn enter(&mut self, prefix: impl Into<String>) {
        self.prefix = prefix.into();
    }

    /// Whether the model is complete, and this is its head for multi-token prediction.
    pub fn is_in_head(&self) -> bool {
        self.built.has_head
    }

    /// The full name of something in the current layer.
    pub fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// For an architecture whose norms multiply by one more than their weights. A GGUF file has the sums.
    pub fn add_one_to_gains(&mut self) {
        self.gain_offset = if self.checkpoint.is_gguf() { 0.0 } else { 1.0 };
    }

    /// A stored vector, as it is.
    pub fn vector(&mut self, name: &str, length: usize) -> Result<Weight, Error> {
        Ok(self.graph.weight(self.checkpoint.unrounded(&self.name(name), &[length])?))
    }

    /// The numbers of a stored vector.
    pub fn numbers(&mut self, name: &str, length: usize) -> Result<Vec<f32>, Error> {
        self.checkpoint.numbers(&self.name(name), &[length])
    }

    /// A vector that has been worked out.
    pub fn constant(&mut self, numbers: &[f32]) -> Weight {
        self.graph.weight(Tensor::from_values(Dtype::F32, [numbers.len(), 1], numbers))
    }

    /// Layers that rotate alike share a table.
    pub fn rotary(&mut self, rotary: &Rotary) -> RotaryId {
        self.rotaries.iter().find(|(known, _)| known == rotary).map(|(_, id)| *id).unwrap_or_else(|| {
            let id = self.graph.rotary(rotary.clone());
            self.rotaries.push((rotary.clone(), id));
            id
        })
    }

    /// What a norm multiplies by.
    pub fn gains(&mut self, name: &str, length: usize) -> Result<Vec<f32>, Error> {
        Ok(self.numbers(name, length)?.iter().map(|gain| gain + self.gain_offset).collect())
    }

    pub fn norm(&mut self, input: Value, module: &str) -> Result<Value, Error> {
        self.scaled_norm(input, &format!("{module}.weight"), 1.0)
    }

    /// A norm with the gains in tensor `name`, times `factor`.
    pub fn scaled_norm(&mut self, input: Value, name: &str, factor: f32) -> Result<Value, Error> {
        let width = self.graph.width(input);
        let gain = if (self.gain_offset, factor) == (0.0, 1.0) {
            self.vector(name, width)?
        } else {
            let gains: Vec<f32> = self.gains(name, width)?.iter().map(|gain| gain * factor).collect();
            self.constant(&gains)
        };
        Ok(self.graph.norm(input, gain, self.decoder.epsilon)?)
    }

    /// Normalises the first heads of `input`. Each run is the gains of one head, and how many heads have them.
    pub fn head_norm(&mut self, input: Value, runs: &[(Vec<f32>, usize)], epsilon: f32) -> Result<Value, Error> {
        let gains: Vec<f32> = runs.iter().flat_map(|(gains, heads)| gains.repeat(*heads)).collect();
        let gain = self.constant(&gains);
        Ok(self.graph.head_norm(input, gain, runs[0].0.len(), epsilon)?)
    }

    /// The module that takes `input` to as many `outputs`.
    pub fn module(&mut self, input: Value, module: &str, outputs: usize, biased: bool) -> Result<Linear, Error> {
        let (name, depth) = (self.name(module), self.graph.width(input));
        Ok(Linear {
            module: (!self.is_in_head()).then(|| Module::new(name.clone(), [outputs, depth])),
            matrix: self.checkpoint.matrix(&format!("{name}.weight"), &[outputs, depth])?,
            bias: biased.then(|| self.checkpoint.unrounded(&format!("{name}.bias"), &[outputs])).transpose()?,
        })
    }

    /// Several linear modules of the same input, each with its output width, as one product.
    pub fn project(&mut self, input: Value, modules: &[(&str, usize)], biased: bool) -> Result<Value, Error> {
        let modules = modules.iter().map(|&(module, outputs)| self.module(input, module, outputs, biased));
        let modules = modules.collect::<Result<Vec<_>, _>>()?;
        self.product(input, &modules)
    }

    /// Modules that are stored in different types take a product each, and the results are joined.
    pub fn product(&mut self, input: Value, modules: &[Linear]) -> Result<Value, Error> {
        let mut joined = None;
        for run in modules.chunk_by(|a, b| a.matrix.dtype() == b.matrix.dtype()) {
            let (matrix, bias) = self.stack(run);
            let product = self.graph.linear(input, matrix, bias)?;
            if run.iter().any(|linear| linear.module.is_some()) {
                self.graph.site(product, run.iter().map(|linear| linear.matrix.shape()[0]));
                self.built.targets.sites.push(run.iter().map(|linear| linear.module.clone()).collect());
            }
            joined = Some(joined.map_or(product, |before| self.graph.join(before, product)));
        }
        Ok(joined.expect("there is at least one module"))
    }

    /// One matrix and one bias, with the outputs of each module in turn.
    pub fn stack<'m>(&mut self, modules: impl IntoIterator<Item = &'m Linear>) -> (Weight, Option<Weight>) {
        let (matrices, biases): (Vec<_>, Vec<_>) = modules.into_iter().cloned().map(|x| (x.matrix, x.bias)).unzip();
        let matrix = self.graph.weight(Matrix::stack(matrices));
        (matrix, biases.into_iter().collect::<Option<_>>().map(|biases| self.graph.weight(Matrix::stack(biases))))
    }
}
