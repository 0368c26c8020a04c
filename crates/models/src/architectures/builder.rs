//! Ops together with the tensors that transformers' modules store for them.

use lockstep_core::{Graph, Matrix, Value, Weight};

use crate::{Error, checkpoint::Checkpoint};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

pub struct Builder<'a> {
    pub graph: Graph,
    pub checkpoint: &'a mut Checkpoint,
    /// Goes before each module's name.
    pub prefix: String,
}

impl<'a> Builder<'a> {
    pub fn new(checkpoint: &'a mut Checkpoint) -> Self {
        Builder { graph: Graph::new(checkpoint.precision.cache), checkpoint, prefix: String::new() }
    }

    /// A tied pair may be stored under either name or both, and is then one weight. If the two differ they are not
    /// tied, whatever the config says.
    pub fn embedding_and_head(&mut self, rows: usize, width: usize, tied: bool) -> Result<(Weight, Weight), Error> {
        if tied {
            self.checkpoint.drop_if_copy(HEAD, EMBEDDING);
        }
        let stored = [EMBEDDING, HEAD].map(|name| self.checkpoint.has(name));
        let mut weight = |name| Ok::<_, Error>(self.graph.weight(self.checkpoint.table(name, rows, width)?));
        match stored {
            [_, false] if tied => weight(EMBEDDING).map(|both| (both, both)),
            [false, true] if tied => weight(HEAD).map(|both| (both, both)),
            _ => Ok((weight(EMBEDDING)?, weight(HEAD)?)),
        }
    }

    pub fn norm(&mut self, input: Value, module: &str, epsilon: f32) -> Result<Value, Error> {
        let gain = self.checkpoint.vector(&format!("{}{module}.weight", self.prefix), self.graph.width(input))?;
        let gain = self.graph.weight(gain);
        Ok(self.graph.norm(input, gain, epsilon)?)
    }

    /// Several linear modules of the same input, each with its output width, as one product. Modules that are stored in
    /// different types take a product each, and the results are joined.
    pub fn project(&mut self, input: Value, modules: &[(&str, usize)], biased: bool) -> Result<Value, Error> {
        let (prefix, depth) = (&self.prefix, self.graph.width(input));
        let mut tensors = Vec::new();
        for &(module, outputs) in modules {
            let matrix = self.checkpoint.matrix(&format!("{prefix}{module}.weight"), outputs, depth)?;
            tensors.push((
                matrix,
                biased.then(|| self.checkpoint.vector(&format!("{prefix}{module}.bias"), outputs)).transpose()?,
            ));
        }
        let mut joined = None;
        for run in tensors.chunk_by(|(a, _), (b, _)| a.dtype() == b.dtype()) {
            let (matrices, biases): (Vec<_>, Vec<_>) = run.iter().cloned().unzip();
            let matrix = self.graph.weight(Matrix::stack(matrices));
            let bias = biases.into_iter().collect::<Option<_>>().map(|biases| self.graph.weight(Matrix::stack(biases)));
            let product = self.graph.linear(input, matrix, bias)?;
            joined = Some(joined.map_or(product, |before| self.graph.join(before, product)));
        }
        Ok(joined.expect("there is at least one module"))
    }
}
