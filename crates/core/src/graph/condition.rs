//! Holds weights to the rules of docs/arithmetic.md, so that no kernel has to: none is tiny, and none that a product
//! multiplies by has more than 12 significant bits.

use std::borrow::Cow;

use super::{Node, Value, Weight};
use crate::{
    Dtype, Matrix,
    arithmetic::{TINY, flush, round_operand},
    quant::Quant,
};

pub(super) fn condition(weights: Vec<Matrix>, nodes: &[Node<Value>]) -> Vec<Matrix> {
    let is_multiplied = |index| nodes.iter().any(|node| node.op.matrix() == Some(Weight(index as u32)));
    let one = |(index, matrix): (usize, Matrix)| match matrix.dtype() {
        Dtype::F32 if is_multiplied(index) => matrix.edited(|row| singles(row, |x| round_operand(flush(x)))),
        Dtype::F32 => matrix.edited(|row| singles(row, flush)),
        Dtype::Bf16 => matrix.edited(flush_bf16),
        Dtype::Quant(Quant::MXFP4) => matrix.edited(flush_mxfp4),
        // No f16 is tiny, and the other quantised types have theirs for factors.
        Dtype::F16 | Dtype::Quant(_) => matrix,
    };
    weights.into_iter().enumerate().map(one).collect()
}

fn singles(row: &mut Cow<'_, [u8]>, change: impl Fn(f32) -> f32) {
    for bytes in row.to_mut().as_chunks_mut().0 {
        *bytes = change(f32::from_le_bytes(*bytes)).to_le_bytes();
    }
}

/// Nearly every row has nothing to flush, and is not copied.
fn flush_bf16(row: &mut Cow<'_, [u8]>) {
    let is_tiny = |bytes: &[u8; 2]| (1..(TINY.to_bits() >> 16) as u16).contains(&(u16::from_le_bytes(*bytes) & 0x7fff));
    if row.as_chunks().0.iter().fold(false, |any, bytes| any | is_tiny(bytes)) {
        row.to_mut().as_chunks_mut().0.iter_mut().filter(|bytes| is_tiny(bytes)).for_each(|bytes| *bytes = [0; 2]);
    }
}

/// A block is the exponent of its factor, plus 128, and then its codes.
fn flush_mxfp4(row: &mut Cow<'_, [u8]>) {
    let least = (TINY.to_bits() >> 23) as u8 + 1;
    for start in (0..row.len()).step_by(Quant::MXFP4.unit_bytes()) {
        if row[start] < least {
            row.to_mut()[start..][..Quant::MXFP4.unit_bytes()].fill(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::{Graph, Tensor};

    use super::*;

    fn conditioned(tensor: Tensor, multiplied: bool) -> Vec<f32> {
        let mut graph = Graph::default();
        let table = graph.weight(tensor);
        let x = graph.embed(table);
        multiplied.then(|| graph.linear(x, table, None).unwrap());
        graph.lower(&[]).unwrap()[table].to_f32()
    }

    #[test]
    fn tiny_weights_become_zero_and_only_those_multiplied_by_are_rounded() {
        let fine = 1.0 + f32::EPSILON;
        let tensor = |dtype| Tensor::from_values(dtype, [1, 4], &[TINY, -0.75 * TINY, 1e-39, fine]);
        assert_eq!(conditioned(tensor(Dtype::F32), false), [TINY, 0.0, 0.0, fine]);
        assert_eq!(conditioned(tensor(Dtype::F32), true), [TINY, 0.0, 0.0, 1.0]);
        assert_eq!(conditioned(tensor(Dtype::Bf16), true), [TINY, 0.0, 0.0, 1.0]);

        let blocks = [87, 88].map(|exponent| [&[exponent][..], &[0x11; 16]].concat()).concat();
        let blocks = Tensor::new(Dtype::Quant(Quant::MXFP4), [1, 64], Arc::new(blocks));
        assert_eq!(conditioned(blocks, true), [[0.0; 32], [TINY; 32]].concat());
    }
}
