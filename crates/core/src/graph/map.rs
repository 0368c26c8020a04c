//! Expressions over a few numbers of a row.

use super::{Graph, GraphError, Op, Value};

/// An expression over a few numbers of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Map<V> {
    /// The sum of two values.
    Add(V, V),
    /// The first half of a row gates the second.
    Gate(Activation, V),
    /// Some columns of one value gate as many of another.
    Gated {
        /// How.
        activation: Activation,
        /// The gates, from this column on.
        gates: (V, usize),
        /// What they gate, from this column on.
        values: (V, usize),
        /// Whether the first gate serves the whole row.
        shared: bool,
    },
    /// Both values are cut into this many equal parts, which then alternate. One part puts them side by side.
    Join(V, V, usize),
    /// A value times a number.
    Scale(V, f32),
    /// `cap * tanh(x / cap)`.
    SoftCap(V, f32),
    /// [`hadamard`](crate::kv::hadamard) of each group of columns.
    Hadamard(V),
}

/// How a gate `g` lets a value `v` through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// `silu(g) * v`.
    Silu,
    /// `gelu(g) * v`, in the form with a hyperbolic tangent.
    Gelu,
    /// `sigmoid(g) * v`.
    Sigmoid,
    /// gpt-oss's `g * sigmoid(1.702 * g) * (v + 1)`, with both bounded by 7.
    Clamped,
    /// With `g` for `v`, this is GELU in the form with a hyperbolic tangent.
    TanhStep,
    /// Likewise GELU itself, to within 0.0003.
    NormalStep,
    /// Likewise ReLU.
    Step,
}

/// Every activation is one formula, so that a kernel needs no code for each:
/// `g * sigmoid(g * (slope + cubic * g * g)) * (v + offset)`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the formula describes them")]
pub struct Curve {
    pub slope: f32,
    pub cubic: f32,
    pub offset: f32,
    /// First, `g` is lowered to at most this, and `v` brought within it either way.
    pub limit: f32,
    /// Whether 1 stands for the leading `g`.
    pub bare: bool,
}

impl Activation {
    /// Its constants.
    pub const fn curve(self) -> Curve {
        let silu = Curve { slope: 1.0, cubic: 0.0, offset: 0.0, limit: f32::INFINITY, bare: false };
        match self {
            Activation::Silu => silu,
            // Half of one plus a hyperbolic tangent is the sigmoid of twice its argument.
            Activation::Gelu => Curve { slope: 1.595_769_2, cubic: 0.071_354_814, ..silu },
            Activation::Sigmoid => Curve { bare: true, ..silu },
            Activation::TanhStep => Curve { bare: true, ..Activation::Gelu.curve() },
            Activation::NormalStep => Curve { slope: 1.600_314, cubic: 0.069_401_77, bare: true, ..silu },
            // No number that survives a flush is small enough to land on the slope.
            Activation::Step => Curve { slope: (1u64 << 48) as f32, bare: true, ..silu },
            Activation::Clamped => Curve { slope: 1.702, offset: 1.0, limit: 7.0, ..silu },
        }
    }
}

impl<V: Copy> Map<V> {
    /// The expression's name, for messages.
    pub fn name(&self) -> &'static str {
        match self {
            Map::Add(..) => "add",
            Map::Gate(..) | Map::Gated { .. } => "gate",
            Map::Join(..) => "join",
            Map::Scale(..) => "scale",
            Map::SoftCap(..) => "soft cap",
            Map::Hadamard(_) => "hadamard",
        }
    }

    /// The same with a [`Gate`](Map::Gate) spelled as [`Gated`](Map::Gated), for an output of this width.
    pub fn spelled_out(self, width: usize) -> Self {
        match self {
            Map::Gate(activation, x) => Map::Gated { activation, gates: (x, 0), values: (x, width), shared: false },
            other => other,
        }
    }

    /// The same expression, of other values.
    pub fn map_inputs<W>(&self, mut f: impl FnMut(V) -> W) -> Map<W> {
        match *self {
            Map::Add(a, b) => Map::Add(f(a), f(b)),
            Map::Gate(activation, input) => Map::Gate(activation, f(input)),
            Map::Gated { activation, gates, values, shared } => {
                Map::Gated { activation, gates: (f(gates.0), gates.1), values: (f(values.0), values.1), shared }
            }
            Map::Join(a, b, parts) => Map::Join(f(a), f(b), parts),
            Map::Scale(input, factor) => Map::Scale(f(input), factor),
            Map::SoftCap(input, cap) => Map::SoftCap(f(input), cap),
            Map::Hadamard(input) => Map::Hadamard(f(input)),
        }
    }
}

impl Graph {
    /// See [`Map::Add`].
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value, GraphError> {
        self.check_width("add", b, self.width(a))?;
        Ok(self.push(Op::Map(Map::Add(a, b)), self.width(a)))
    }

    /// See [`Map::Gate`].
    pub fn gate(&mut self, input: Value, activation: Activation) -> Result<Value, GraphError> {
        let half = self.width(input) / 2;
        self.check_width("gate", input, 2 * half)?;
        Ok(self.push(Op::Map(Map::Gate(activation, input)), half))
    }

    /// [`Map::Gated`] over `width` columns.
    pub fn gated(
        &mut self,
        activation: Activation,
        gates: (Value, usize),
        values: (Value, usize),
        width: usize,
    ) -> Result<Value, GraphError> {
        self.check_reach("gate", gates.0, gates.1 + width)?;
        self.check_reach("gate", values.0, values.1 + width)?;
        Ok(self.push(Op::Map(Map::Gated { activation, gates, values, shared: false }), width))
    }

    /// [`Map::Gated`] of each number by itself.
    pub fn activate(&mut self, input: Value, step: Activation) -> Result<Value, GraphError> {
        self.gated(step, (input, 0), (input, 0), self.width(input))
    }

    /// [`Map::Gated`] of a whole row by one column.
    pub fn gated_by_one(
        &mut self,
        activation: Activation,
        gate: (Value, usize),
        values: Value,
    ) -> Result<Value, GraphError> {
        self.check_reach("gate", gate.0, gate.1 + 1)?;
        let map = Map::Gated { activation, gates: gate, values: (values, 0), shared: true };
        Ok(self.push(Op::Map(map), self.width(values)))
    }

    /// The columns of one value, and then those of another.
    pub fn join(&mut self, a: Value, b: Value) -> Value {
        self.push(Op::Map(Map::Join(a, b, 1)), self.width(a) + self.width(b))
    }

    /// See [`Map::Join`].
    pub fn interleave(&mut self, a: Value, b: Value, parts: usize) -> Result<Value, GraphError> {
        let widths = [a, b].map(|value| self.width(value));
        if !widths.iter().all(|width| width.is_multiple_of(parts)) {
            return Err(GraphError::shapes("join", format!("widths {widths:?} do not divide into {parts} parts")));
        }
        Ok(self.push(Op::Map(Map::Join(a, b, parts)), widths[0] + widths[1]))
    }

    /// See [`Map::Scale`].
    pub fn scale(&mut self, input: Value, factor: f32) -> Value {
        self.push(Op::Map(Map::Scale(input, factor)), self.width(input))
    }

    /// See [`Map::SoftCap`].
    pub fn soft_cap(&mut self, input: Value, cap: f32) -> Value {
        self.push(Op::Map(Map::SoftCap(input, cap)), self.width(input))
    }
}
