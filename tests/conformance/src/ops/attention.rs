//! Cases of RoPE, the cache and attention.

use lockstep_core::{
    Dtype, Graph, GraphError, Heads,
    KvFormat::{self, *},
    Rotary, Scoring, Sight, Value,
    quant::Quant,
};

use super::{input, steps::Steps};
use crate::random::{Random, rotary};

/// One layer of attention.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// Their sizes.
    pub heads: Heads,
    /// Of the sequences. Two of one length are one text, cut in two ways.
    pub lengths: &'static [usize],
    /// Of the cache.
    pub format: KvFormat,
    rotated: usize,
    has_sinks: bool,
    /// Whether other queries then read the same cache.
    is_shared: bool,
    outlives_a_nan: bool,
    /// With [`Sight::Reply`], the other queries see the source.
    sight: Sight,
    /// How far scores are biased by distance, if they are.
    reach: Option<usize>,
    has_axes: bool,
}

const fn case(format: KvFormat, [queries, kv, keys, values]: [usize; 4], lengths: &'static [usize]) -> Attention {
    Attention { lengths, ..Attention::plain(Heads::new(queries, kv, keys, values), format) }
}

pub const CASES: &[Attention] = &[
    case(F16, [1, 1, 2, 2], &[1, 15, 16, 17]),
    case(F16, [9, 3, 64, 64], &[63, 64, 65, 130]),
    case(F16, [2, 2, 18, 40], &[600, 3]),
    case(F16, [11, 1, 128, 128], &[70, 9]),
    case(F16, [2, 1, 256, 256], &[80]),
    case(F16, [4, 2, 32, 16], &[1100]),
    case(Q8, [6, 2, 64, 64], &[17, 130]),
    case(Q8, [1, 1, 16, 80], &[530]),
    case(Q4, [3, 1, 128, 128], &[65, 9]),
    case(Q4, [3, 3, 80, 16], &[70]),
    case(Q8, [2, 1, 256, 256], &[20, 20]).rotating(64),
    case(F16, [2, 1, 512, 512], &[67, 18, 18]).rotating(128),
    case(Q4, [2, 2, 512, 512], &[19, 19]),
    case(F16, [3, 1, 22, 10], &[40, 40]).rotating(6),
    case(F16, [2, 2, 32, 32], &[35, 35]).rotating(0),
    case(Q8, [2, 1, 16, 16], &[35, 35]).rotating(0),
    case(F16, [1, 1, 16, 16], &[20, 20]).window(1),
    case(F16, [3, 1, 18, 10], &[90, 90, 3]).window(5),
    case(F16, [4, 2, 64, 64], &[150, 150]).window(37),
    case(F16, [1, 1, 16, 16], &[140, 140]).window(64),
    // It comes round to its first split again, and later starts in a split other than the first.
    case(F16, [1, 1, 16, 16], &[700, 700]).window(530),
    case(Q8, [2, 1, 32, 32], &[100, 100]).window(21),
    case(Q4, [2, 2, 16, 48], &[100, 100]).window(32),
    Attention { outlives_a_nan: true, ..case(F16, [2, 1, 16, 16], &[9, 9]).window(7) },
    case(F16, [6, 2, 18, 10], &[70, 70, 1]).sinks(),
    case(Q8, [8, 1, 64, 64], &[72, 72]).window(24).sinks(),
    case(F16, [3, 1, 48, 32], &[75, 75]).latent(),
    case(Q8, [4, 2, 64, 32], &[70, 70]).latent(),
    case(Q4, [2, 1, 32, 16], &[40, 40]).latent().window(19),
    case(F16, [17, 1, 576, 512], &[18, 18]).latent(),
    case(Q8, [2, 1, 576, 512], &[66, 17, 17]).latent(),
    case(F16, [4, 2, 18, 10], &[40, 40]).shared(),
    case(Q8, [2, 1, 32, 32], &[70, 70]).window(20).shared(),
    case(F16, [2, 1, 16, 16], &[70, 70, 1]).skipping_first(),
    case(F16, [2, 2, 72, 72], &[1, 17, 64, 130]).seeing(Sight::Whole, None),
    case(F16, [3, 3, 16, 16], &[2, 70, 530]).seeing(Sight::Whole, Some(20)),
    case(F16, [3, 3, 16, 16], &[110, 90]).seeing(Sight::Reply, Some(7)).shared(),
    case(Q8, [2, 2, 32, 32], &[100, 90]).seeing(Sight::Reply, None).shared(),
    Attention { has_axes: true, ..case(F16, [3, 1, 22, 10], &[40, 9]).rotating(18) },
    Attention { has_axes: true, ..case(Q8, [2, 1, 16, 16], &[35, 9]) },
];

impl Attention {
    pub(crate) const fn plain(heads: Heads, format: KvFormat) -> Self {
        let rotated = heads.key_width;
        Attention {
            heads,
            lengths: &[],
            format,
            rotated,
            has_sinks: false,
            is_shared: false,
            outlives_a_nan: false,
            sight: Sight::Causal,
            reach: None,
            has_axes: false,
        }
    }

    const fn seeing(self, sight: Sight, reach: Option<usize>) -> Self {
        Attention { sight, reach, ..self }
    }

    const fn rotating(self, rotated: usize) -> Self {
        Attention { rotated, ..self }
    }

    const fn window(self, tokens: usize) -> Self {
        Attention { heads: Heads { window: Some(tokens), ..self.heads }, ..self }
    }

    const fn latent(self) -> Self {
        let rotated = self.heads.key_width - self.heads.value_width;
        Attention { heads: Heads { latent: true, ..self.heads }, rotated, ..self }
    }

    const fn skipping_first(self) -> Self {
        Attention { heads: Heads { skips_first: true, ..self.heads }, ..self }
    }

    const fn sinks(self) -> Self {
        Attention { has_sinks: true, ..self }
    }

    const fn shared(self) -> Self {
        Attention { is_shared: true, ..self }
    }

    pub(super) fn name(self) -> String {
        let Heads { queries, kv, key_width, value_width, window, latent, skips_first } = self.heads;
        let traits = [
            window.map(|tokens| format!(" window {tokens}")),
            latent.then(|| " latent".into()),
            skips_first.then(|| " from the second".into()),
            (self.rotated < key_width).then(|| format!(" rotary {}", self.rotated)),
            (self.sight != Sight::Causal).then(|| format!(" seeing {:?}", self.sight)),
            self.reach.map(|reach| format!(" distances {reach}")),
            self.has_axes.then(|| " axes".into()),
            self.has_sinks.then(|| " sinks".into()),
            self.is_shared.then(|| " shared".into()),
            self.outlives_a_nan.then(|| " past a NaN".into()),
        ];
        let traits: String = traits.into_iter().flatten().collect();
        format!("attention {:?} {queries}/{kv}x{key_width}/{value_width}{traits} {:?}", self.format, self.lengths)
    }

    pub(super) fn steps(self) -> Steps {
        let Attention { lengths, outlives_a_nan, .. } = self;
        let has_twins = lengths.windows(2).any(|pair| pair[0] == pair[1]);
        match self.sight {
            Sight::Whole => Steps::Prompts(lengths),
            _ if self.sight == Sight::Reply || self.has_axes => {
                Steps::Encoded { lengths, given_width: 0, has_source: !self.has_axes }
            }
            _ if has_twins => Steps::Staggered { lengths, outlives_a_nan },
            _ => Steps::Random(lengths),
        }
    }

    pub(super) fn build(self, g: &mut Graph, random: &mut Random) -> Result<Value, GraphError> {
        let heads = self.heads;
        // A shared layer's inputs have columns past those that are read.
        let qkv = self.rows(g, random, heads.joined_width() + if self.is_shared { 5 } else { 0 })?;
        let scoring = Scoring {
            rotary: g.rotary(Rotary {
                axes: if self.has_axes { [0b1001_0010, 0b0010_0100] } else { [0; 2] },
                ..rotary(self.rotated)
            }),
            scale: 1.5 / (heads.key_width as f32).sqrt(),
            sinks: self.has_sinks.then(|| g.weight(random.tensor(Dtype::Bf16, [heads.queries, 1], 4.0))),
            sight: self.sight,
            distances: self
                .reach
                .map(|reach| g.weight(random.tensor(Dtype::F32, [heads.queries * (2 * reach + 1), 1], 2.0))),
        };
        let (mixed, layer) = g.attend(qkv, heads, scoring)?;
        if !self.is_shared {
            return Ok(mixed);
        }
        let queries = self.rows(g, random, heads.keys_start())?;
        let sight = if self.sight == Sight::Reply { Sight::Source } else { self.sight };
        let again =
            g.attend_again(queries, layer, Scoring { scale: 0.75 * scoring.scale, sight, distances: None, ..scoring })?;
        Ok(g.join(mixed, again))
    }

    fn rows(self, g: &mut Graph, random: &mut Random, width: usize) -> Result<Value, GraphError> {
        if self.format == F16 {
            return Ok(input(g, random, Dtype::F32, width, 1.0));
        }
        // Rows of uneven sizes give the keys gains, and this product has the same bits on every device.
        let x = input(g, random, Dtype::F32, Quant::Q8_0.unit(), 1.0);
        let matrix = g.weight(random.matrix(Dtype::Quant(Quant::Q8_0), width, Quant::Q8_0.unit()));
        g.linear(x, matrix, None)
    }
}
