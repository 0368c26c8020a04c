//! Encoders, and the ways that a model takes their output.

use super::{Graph, GraphError, Op, Value, Weight};

/// Rows that are merged are a multiple of this wide, so that no backend pads them.
const MERGED_UNIT: usize = 16;

impl Graph {
    /// An empty graph whose one pass is [`Pass::Encode`](crate::Pass::Encode), and which embeds no tokens.
    pub fn encoder() -> Self {
        Graph { is_encoder: true, ..Graph::default() }
    }

    /// Whether it began as [one](Self::encoder).
    pub fn is_encoder(&self) -> bool {
        self.is_encoder
    }

    /// [`Op::Given`] of `width` columns.
    pub fn given(&mut self, first: usize, width: usize) -> Value {
        self.push(Op::Given { first, otherwise: None }, width)
    }

    /// [`Op::Given`] in place of the rows of `otherwise`.
    pub fn given_or(&mut self, otherwise: Value) -> Value {
        self.push(Op::Given { first: 0, otherwise: Some(otherwise) }, self.width(otherwise))
    }

    /// [`Op::Embed`] of each token's turn.
    pub fn embed_turns(&mut self, table: Weight) -> Value {
        self.push(Op::Embed { table, by_turn: true }, self.weights[table.index()].columns())
    }

    /// [`Op::Merge`] of `count` rows. Only what works on each row alone may follow.
    pub fn merge(&mut self, input: Value, count: usize) -> Result<Value, GraphError> {
        self.check_width("merge", input, self.width(input).next_multiple_of(MERGED_UNIT))?;
        Ok(self.push(Op::Merge { input }, count * self.width(input)))
    }

    /// Ends the main pass with the last value, and begins [`Pass::Source`](crate::Pass::Source).
    pub fn begin_source(&mut self) {
        self.source_start = Some(self.nodes.len());
    }
}
