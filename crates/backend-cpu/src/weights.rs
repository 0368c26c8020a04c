//! Matrices packed into panels, all in one region and in the order that a step reads them.
//!
//! A panel is 16 outputs. It holds one vector for each term of the product, so a kernel reads it front to back with
//! lanes across outputs. Numbers keep the checkpoint's type. Depth is padded to whole chunks and panels to whole
//! groups, with zeros. A quantised panel holds a vector for each word of a [`PackedRow`] instead.

use std::collections::HashMap;

use lockstep_core::{
    DeviceError, Dtype, Matrix, Op, Program, RowOrder, Weight,
    arithmetic::CHUNK,
    quant::{PackedRow, Quant},
};

use crate::{
    math::LANES,
    memory::{Region, Shared},
    pool::Pool,
    simd::{Lanes, Number},
};

/// Panels in one task of a product. It is even, so that a task has both halves of a gate.
pub const GROUP_PANELS: usize = 4;
/// Terms of a panel that are packed at a time.
const PACK_RUN: usize = 256;

/// Where a matrix lies in the region.
#[derive(Clone, Copy, Debug)]
pub struct Packed {
    pub dtype: Dtype,
    /// In the matrix of each expert, of which a plain product has one.
    pub panels: usize,
    experts: usize,
    /// Terms in each product, without padding.
    pub depth: usize,
    pub rows: usize,
    offset: usize,
}

impl Packed {
    /// Vectors in one panel.
    pub fn panel_length(&self) -> usize {
        match self.dtype {
            Dtype::Quant(_) => self.dtype.bytes(self.depth).div_ceil(size_of::<u32>()),
            _ => self.depth.next_multiple_of(CHUNK),
        }
    }

    fn bytes(&self) -> usize {
        let lane = if matches!(self.dtype, Dtype::Quant(_)) { size_of::<u32>() } else { self.dtype.bytes(1) };
        self.experts * self.panels * self.panel_length() * LANES * lane
    }
}

pub struct Weights {
    region: Region,
    places: HashMap<(Weight, RowOrder), Packed>,
    vectors: HashMap<(Weight, RowOrder), Vec<f32>>,
}

/// Calls a function that is generic over [`Number`] with the type that a [`Dtype`] names. For a quantised one, it
/// calls the second function with the same arguments and the type.
macro_rules! with_number {
    ($dtype:expr, $function:ident or $quantised:ident($($argument:expr),*)) => {
        match $dtype {
            lockstep_core::Dtype::F32 => $function::<f32>($($argument),*),
            lockstep_core::Dtype::F16 => $function::<half::f16>($($argument),*),
            lockstep_core::Dtype::Bf16 => $function::<half::bf16>($($argument),*),
            lockstep_core::Dtype::Quant(quant) => $quantised($($argument,)* quant),
        }
    };
}
pub(crate) use with_number;

impl Weights {
    pub fn pack(program: &Program, pool: &mut Pool) -> Result<Self, DeviceError> {
        let (mut places, mut order, mut size) = (HashMap::new(), Vec::new(), 0);
        for node in program.nodes() {
            let (key, experts) = match node.op {
                Op::Embed { table, .. } => ((table, RowOrder::Stored), 1),
                Op::Linear { matrix, epilogue, .. } => ((matrix, epilogue.row_order(LANES)), 1),
                Op::IndexedLinear { experts, .. } => {
                    ((experts.matrix, experts.epilogue::<()>().row_order(LANES)), experts.count)
                }
                _ => continue,
            };
            places.entry(key).or_insert_with(|| {
                let matrix = &program[key.0];
                let panels = key.1.packed_rows(matrix.rows() / experts).div_ceil(LANES).next_multiple_of(GROUP_PANELS);
                let packed = Packed {
                    dtype: matrix.dtype(),
                    panels,
                    experts,
                    depth: matrix.columns(),
                    rows: matrix.rows(),
                    offset: size,
                };
                size += packed.bytes();
                order.push(key);
                packed
            });
        }
        let mut region = Region::new(size, "the weights")?;
        for key @ (weight, row_order) in order {
            let (packed, matrix) = (places[&key], &program[weight]);
            let target = &mut region.get_mut::<u8>()[packed.offset..][..packed.bytes()];
            for (expert, target) in
                matrix.split(packed.experts).iter().zip(target.chunks_mut(packed.bytes() / packed.experts))
            {
                with_number!(packed.dtype, pack or pack_quantised(expert, row_order, &packed, target, pool));
            }
            matrix.release();
        }
        Ok(Weights { region, places, vectors: unpack_vectors(program) })
    }

    /// A bias is in its product's order, and a convolution's taps are `[tap][channel]`.
    pub fn vector(&self, weight: Weight, order: RowOrder) -> &[f32] {
        &self.vectors[&(weight, order)]
    }

    pub fn place(&self, weight: Weight, order: RowOrder) -> Packed {
        self.places[&(weight, order)]
    }

    /// All panels of a quantised matrix, one after another.
    pub fn words(&self, packed: &Packed) -> &[Lanes<u32>] {
        bytemuck::cast_slice(&self.region.get::<u8>()[packed.offset..][..packed.bytes()])
    }

    /// The same for one in floats.
    pub fn vectors<N: Number>(&self, packed: &Packed) -> &[Lanes<N>] {
        bytemuck::cast_slice(&self.region.get::<u8>()[packed.offset..][..packed.bytes()])
    }
}

fn unpack_vectors(program: &Program) -> HashMap<(Weight, RowOrder), Vec<f32>> {
    let plain = |weight: Weight| ((weight, RowOrder::Stored), program[weight].to_f32());
    let bias =
        |bias: Option<Weight>, order: RowOrder, experts| {
            Vec::from_iter(bias.map(|bias| {
                ((bias, order), order.arrange_each(&program[bias].to_f32(), experts, GROUP_PANELS * LANES))
            }))
        };
    let vectors = program.nodes().iter().flat_map(|node| match node.op {
        Op::HeadNorm { gain: only, .. } | Op::Rope { gains: Some(only), .. } => vec![plain(only)],
        Op::Norm { gain, shift, .. } => [gain].into_iter().chain(shift).map(plain).collect(),
        Op::Attention { sinks, distances, .. } => sinks.into_iter().chain(distances).map(plain).collect(),
        Op::Route { bias, factors: other, .. } | Op::Scan { bias, rates: other, .. } => vec![plain(bias), plain(other)],
        Op::Linear { bias: given, epilogue, .. } => bias(given, epilogue.row_order(LANES), 1),
        Op::IndexedLinear { experts, .. } => {
            bias(experts.bias, experts.epilogue::<()>().row_order(LANES), experts.count)
        }
        Op::Convolve { taps, .. } => {
            let ((key, numbers), count) = (plain(taps), program[taps].columns());
            vec![(key, (0..count).flat_map(|tap| numbers[tap..].iter().step_by(count)).copied().collect())]
        }
        _ => Vec::new(),
    });
    vectors.collect()
}

fn pack_quantised(matrix: &Matrix, order: RowOrder, packed: &Packed, target: &mut [u8], pool: &mut Pool, quant: Quant) {
    let (target, length) = (Shared::new(bytemuck::cast_slice_mut::<u8, u32>(target)), packed.panel_length() * LANES);
    pool.run(packed.panels, |panel, _| {
        // SAFETY: each task has a panel to itself.
        let (words, mut packed) = (unsafe { target.part(panel * length, length) }, PackedRow::default());
        for lane in 0..LANES {
            if let Some(row) = order.source(matrix.rows(), panel * LANES + lane) {
                packed.fill(quant, &matrix.row(row));
                packed.interleave(words, lane, LANES);
            }
        }
    });
}

fn pack<N: Number>(matrix: &Matrix, order: RowOrder, packed: &Packed, target: &mut [u8], pool: &mut Pool) {
    let target = Shared::new(bytemuck::cast_slice_mut::<u8, Lanes<N>>(target));
    pool.run(packed.panels, |panel, _| {
        let row = |lane| Some((N::slot(lane), matrix.row(order.source(matrix.rows(), panel * LANES + lane)?)));
        let rows: Vec<_> = (0..LANES).filter_map(row).collect();
        // SAFETY: each task has a panel to itself.
        let vectors = unsafe { target.part(panel * packed.panel_length(), packed.depth) };
        // A run of terms at a time, so that the vectors being filled stay in the nearest cache.
        for (run, vectors) in vectors.chunks_mut(PACK_RUN).enumerate() {
            for &(slot, ref row) in &rows {
                let numbers = row[run * PACK_RUN * size_of::<N>()..].chunks_exact(size_of::<N>());
                for (vector, number) in vectors.iter_mut().zip(numbers) {
                    vector[slot] = bytemuck::pod_read_unaligned(number);
                }
            }
        }
    });
}
