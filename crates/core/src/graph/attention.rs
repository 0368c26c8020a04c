//! Attention layers: their heads, and the two ops that write and read their cache.

use std::ops::Range;

use super::{CacheLayer, Graph, GraphError, Map, Op, RotaryId, Value, Weight, balance};
use crate::{KvFormat, PAGE_TOKENS, Span, StateKind, kv::GROUP};

/// The heads of one attention layer. Each key and value head serves `queries / kv` consecutive query heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Heads {
    /// Query heads.
    pub queries: usize,
    /// Key heads, and as many value heads.
    pub kv: usize,
    /// Numbers in a query or key head.
    pub key_width: usize,
    /// Numbers in a value head.
    pub value_width: usize,
    /// If present, a token sees only this many, itself included.
    pub window: Option<usize>,
    /// Whether a value is the end of its key, and so is neither given nor stored.
    pub latent: bool,
    /// Whether position 0 is hidden from all the others. A drafting head has nothing to put there.
    pub skips_first: bool,
}

/// How one [`Op::Attention`] scores its keys.
#[derive(Clone, Copy, Debug)]
pub struct Scoring {
    /// Rotates the first dimensions of each query and key.
    pub rotary: RotaryId,
    /// Multiplies each score.
    pub scale: f32,
    /// For each query head, a score that takes part in the softmax and has no value.
    pub sinks: Option<Weight>,
    /// Which positions a token attends to.
    pub sight: Sight,
    /// For each query head, what is added to the score of a key at each distance from `-reach` to `reach` after the query.
    /// Those further off count as at the ends.
    pub distances: Option<Weight>,
}

impl Scoring {
    /// Causal, with nothing added.
    pub const fn new(rotary: RotaryId, scale: f32) -> Self {
        Scoring { rotary, scale, sinks: None, sight: Sight::Causal, distances: None }
    }
}

/// The positions that a token attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Its own and those before, as far back as the [`Heads`] see.
    Causal,
    /// All up to the end of its span.
    Whole,
    /// Its own and those before, back to the [start of the reply](Span::reply_start).
    Reply,
    /// Those of its span's [source](Span::source), or else the first.
    Source,
}

impl Sight {
    /// For the token at `position`. Neither end falls as that rises.
    #[inline(always)]
    pub fn seen(self, heads: &Heads, span: &Span, position: usize) -> Range<usize> {
        match self {
            Sight::Causal => heads.first_seen(position)..position + 1,
            Sight::Whole => 0..span.end(),
            Sight::Reply => span.reply_start()..position + 1,
            Sight::Source => 0..span.source.max(1) as usize,
        }
    }
}

impl Heads {
    /// The widest key that kernels are written for.
    pub const MAX_WIDTH: usize = 576;
    /// The widest value.
    pub const MAX_VALUE_WIDTH: usize = 512;

    /// Heads that see the whole context, with values of their own.
    pub const fn new(queries: usize, kv: usize, key_width: usize, value_width: usize) -> Self {
        Heads { queries, kv, key_width, value_width, window: None, latent: false, skips_first: false }
    }

    /// Query heads for each key head.
    pub fn group(&self) -> usize {
        self.queries / self.kv
    }

    /// Numbers that a value takes in [`Op::Rope`]'s input and in the cache.
    pub fn stored_value_width(&self) -> usize {
        if self.latent { 0 } else { self.value_width }
    }

    /// The column of [`Op::Rope`]'s input where keys begin.
    pub fn keys_start(&self) -> usize {
        self.queries * self.key_width
    }

    /// The column of [`Op::Rope`]'s input where values begin.
    pub fn values_start(&self) -> usize {
        (self.queries + self.kv) * self.key_width
    }

    /// The columns that [`Op::Rope`] reads.
    pub fn joined_width(&self) -> usize {
        self.values_start() + self.kv * self.stored_value_width()
    }

    /// The numbers that one page holds.
    pub fn page_numbers(&self) -> usize {
        PAGE_TOKENS * (self.joined_width() - self.keys_start())
    }

    /// The pool that its pages are in.
    pub fn kind(&self) -> StateKind {
        if self.window.is_some() { StateKind::Window } else { StateKind::Full }
    }

    /// The first position that the token at `position` sees.
    #[inline(always)]
    pub fn first_seen(&self, position: usize) -> usize {
        (position + 1).saturating_sub(self.window.unwrap_or(usize::MAX)).max(position.min(self.skips_first.into()))
    }

    fn fault(&self) -> Option<String> {
        let Heads { queries, kv, key_width, value_width, window, latent, .. } = *self;
        Some(if queries == 0 || !queries.is_multiple_of(kv) {
            format!("{queries} query heads cannot be shared evenly among {kv} key-value heads")
        } else if !(1..=Heads::MAX_WIDTH).contains(&key_width) || key_width % 2 == 1 {
            format!("keys are {key_width} wide, and must be even and at most {}", Heads::MAX_WIDTH)
        } else if !(1..=Heads::MAX_VALUE_WIDTH).contains(&value_width) {
            format!("values are {value_width} wide, and the limit is {}", Heads::MAX_VALUE_WIDTH)
        } else if latent && (key_width <= value_width || key_width % GROUP + value_width % GROUP > 0) {
            format!("a latent and its rotary part must each be a multiple of {GROUP} wide")
        } else if window.is_some_and(|window| !(1..1 << 31).contains(&window)) {
            "a window must hold from 1 to 2^31 tokens".into()
        } else {
            return None;
        })
    }
}

impl Graph {
    /// Attention with no sinks, over a new layer of the cache.
    pub fn attention(&mut self, qkv: Value, heads: Heads, rotary: RotaryId, scale: f32) -> Result<Value, GraphError> {
        Ok(self.attend(qkv, heads, Scoring::new(rotary, scale))?.0)
    }

    /// [`Op::Rope`] and then [`Op::Attention`] over a new layer of the cache, which is also returned. Any columns of
    /// `qkv` past [`Heads::joined_width`] are ignored.
    pub fn attend(&mut self, qkv: Value, heads: Heads, scoring: Scoring) -> Result<(Value, CacheLayer), GraphError> {
        let window = self.layers.iter().find_map(|earlier| earlier.window);
        let clash = window.zip(heads.window).filter(|(a, b)| a != b);
        let clash = clash.map(|(a, b)| format!("one model cannot have windows of both {a} and {b} tokens"));
        heads.fault().or(clash).map_or(Ok(()), |fault| Err(GraphError::shapes("attention", fault)))?;
        self.check_reach("attention", qkv, heads.joined_width())?;
        self.check_scoring(&heads, &scoring)?;
        let is_quantised = self.kv_format != KvFormat::F16;
        let widths = [heads.key_width, heads.value_width];
        if let Some(width) = widths.into_iter().find(|width| is_quantised && !width.is_multiple_of(GROUP)) {
            return Err(GraphError::Unquantisable(width));
        }
        // Scaling a latent's key would scale its value.
        let rotated = self.rotaries[scoring.rotary.index()].width();
        let gains = (is_quantised && !heads.latent).then(|| self.weight(balance::gains(self, qkv, &heads, rotated)));
        let layer = CacheLayer(self.layers.len() as u32);
        self.layers.push(heads);
        Ok((self.rotate_and_attend(qkv, layer, scoring, gains, true), layer))
    }

    /// Attention of other queries over the keys and values that [`attend`](Self::attend) has stored.
    pub fn attend_again(&mut self, queries: Value, layer: CacheLayer, scoring: Scoring) -> Result<Value, GraphError> {
        let heads = self.layers[layer.index()];
        self.check_reach("attention", queries, heads.keys_start())?;
        self.check_scoring(&heads, &scoring)?;
        Ok(self.rotate_and_attend(queries, layer, scoring, self.gains_of(layer), false))
    }

    /// [`attend`](Self::attend) over a layer whose keys and values nothing needs any more, as in an encoder.
    pub fn attend_over(&mut self, qkv: Value, layer: CacheLayer, scoring: Scoring) -> Result<Value, GraphError> {
        let heads = self.layers[layer.index()];
        self.check_reach("attention", qkv, heads.joined_width())?;
        self.check_scoring(&heads, &scoring)?;
        Ok(self.rotate_and_attend(qkv, layer, scoring, self.gains_of(layer), true))
    }

    /// Only stores keys and values in a layer, for heads with as many of each as of queries.
    pub fn store(&mut self, [keys, values]: [Value; 2], layer: CacheLayer, rotary: RotaryId) -> Result<(), GraphError> {
        // The op takes queries too, and any numbers will do.
        let (heads, twice) = (self.layers[layer.index()], self.join(keys, keys));
        let (input, gains) = (self.join(twice, values), self.gains_of(layer));
        self.check_width("attention", input, heads.joined_width())?;
        self.push(Op::Rope { input, rotary, layer, gains, stores: true }, heads.keys_start());
        Ok(())
    }

    fn gains_of(&self, layer: CacheLayer) -> Option<Weight> {
        self.nodes.iter().find_map(|node| match node.op {
            Op::Rope { layer: stored, gains, .. } if stored == layer => gains,
            _ => None,
        })
    }

    fn check_scoring(&self, heads: &Heads, scoring: &Scoring) -> Result<(), GraphError> {
        let rotated = self.rotaries[scoring.rotary.index()].width();
        if rotated > heads.key_width - if heads.latent { heads.value_width } else { 0 } {
            let fault = format!("heads of width {} have no room for {rotated} rotary dimensions", heads.key_width);
            return Err(GraphError::shapes("attention", fault));
        }
        if let Some(distances) = scoring.distances {
            let reach = self.weights[distances.index()].rows() / heads.queries / 2;
            self.check_vector("attention", distances, heads.queries * (2 * reach + 1))?;
        }
        scoring.sinks.map_or(Ok(()), |sinks| self.check_vector("attention", sinks, heads.queries))
    }

    fn rotate_and_attend(
        &mut self,
        input: Value,
        layer: CacheLayer,
        Scoring { rotary, scale, sinks, sight, distances }: Scoring,
        gains: Option<Weight>,
        stores: bool,
    ) -> Value {
        let heads = self.layers[layer.index()];
        let queries = self.push(Op::Rope { input, rotary, layer, gains, stores }, heads.keys_start());
        let mixed = self
            .push(Op::Attention { queries, layer, scale, sinks, sight, distances }, heads.queries * heads.value_width);
        if self.kv_format == KvFormat::F16 {
            mixed
        } else {
            self.push(Op::Map(Map::Hadamard(mixed)), self.width(mixed))
        }
    }
}
