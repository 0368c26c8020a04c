//! The matrix of a product, and the orders that backends pack its rows in.

use std::borrow::Cow;

use crate::{Dtype, Tensor};

/// Tensors stacked row-wise, so that one product computes several projections. Row `i` makes output `i`.
#[derive(Clone, Debug)]
pub struct Matrix {
    parts: Vec<Tensor>,
}

impl From<Tensor> for Matrix {
    fn from(tensor: Tensor) -> Self {
        Matrix { parts: vec![tensor] }
    }
}

impl Matrix {
    /// Stacks `parts`. If their types differ, all are widened to f32.
    ///
    /// # Panics
    /// If there are none, or their columns differ.
    pub fn stack(mut parts: Vec<Tensor>) -> Self {
        let (dtype, columns) = (parts[0].dtype(), parts[0].shape()[1]);
        assert!(parts.iter().all(|part| part.shape()[1] == columns), "stacked tensors must have the same columns");
        if parts.iter().any(|part| part.dtype() != dtype) {
            for part in &mut parts {
                *part = Tensor::from_values(Dtype::F32, part.shape(), &part.to_f32());
            }
        }
        Matrix { parts }
    }

    /// Cuts a stack into `count` matrices of as many rows each.
    pub fn split(&self, count: usize) -> Vec<Matrix> {
        let each = self.rows() / count;
        let (mut matrices, mut start) = (vec![Matrix { parts: Vec::new() }; count], 0);
        for part in &self.parts {
            let end = start + part.shape()[0];
            for (index, matrix) in matrices.iter_mut().enumerate().take(end.div_ceil(each)).skip(start / each) {
                let (first, last) = (start.max(index * each) - start, end.min((index + 1) * each) - start);
                matrix.parts.push(part.clone().selected(last - first, move |row| first + row));
            }
            start = end;
        }
        matrices
    }

    /// See [`Tensor::edited`].
    pub fn edited(self, edit: fn(&mut Cow<'_, [u8]>)) -> Self {
        Matrix { parts: self.parts.into_iter().map(|part| part.edited(edit)).collect() }
    }

    /// The type of every number.
    pub fn dtype(&self) -> Dtype {
        self.parts[0].dtype()
    }

    /// Rows in all parts together.
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.shape()[0]).sum()
    }

    /// Numbers in a row.
    pub fn columns(&self) -> usize {
        self.parts[0].shape()[1]
    }

    /// The size as stored.
    pub fn size(&self) -> u64 {
        (self.rows() * self.dtype().bytes(self.columns())) as u64
    }

    /// The bytes of one row.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, mut index: usize) -> Cow<'_, [u8]> {
        for part in &self.parts {
            match index.checked_sub(part.shape()[0]) {
                Some(rest) => index = rest,
                None => return part.row(index),
            }
        }
        panic!("a row past the end of a matrix was read")
    }

    /// Every number, row by row.
    pub fn to_f32(&self) -> Vec<f32> {
        self.parts.iter().flat_map(Tensor::to_f32).collect()
    }

    /// Tells the parts that a backend now has its own copy.
    pub fn release(&self) {
        self.parts.iter().for_each(Tensor::release);
    }
}

/// The order in which a backend packs a matrix's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowOrder {
    /// As stored.
    Stored,
    /// This many rows of the first half, then as many of the second, and so on. It puts each gate beside the value
    /// that it gates, so that one thread computes both.
    Paired(usize),
}

impl RowOrder {
    /// Rows after packing a matrix of `rows`, padding included.
    pub fn packed_rows(self, rows: usize) -> usize {
        match self {
            RowOrder::Stored => rows,
            RowOrder::Paired(run) => 2 * (rows / 2).next_multiple_of(run),
        }
    }

    /// The stored row that goes at `packed`, or `None` where padding does.
    pub fn source(self, rows: usize, packed: usize) -> Option<usize> {
        match self {
            RowOrder::Stored => (packed < rows).then_some(packed),
            RowOrder::Paired(run) => {
                let within_half = packed / (2 * run) * run + packed % run;
                (within_half < rows / 2).then_some(within_half + packed / run % 2 * (rows / 2))
            }
        }
    }

    /// A vector with one entry for each stored row, in this order and padded with zeros to `length`.
    pub fn arrange(self, vector: &[f32], length: usize) -> Vec<f32> {
        (0..length).map(|packed| self.source(vector.len(), packed).map_or(0.0, |row| vector[row])).collect()
    }

    /// The same for each of `count` stacked vectors, each padded to a multiple of `unit`.
    pub fn arrange_each(self, vectors: &[f32], count: usize, unit: usize) -> Vec<f32> {
        let each = |vector: &[f32]| self.arrange(vector, self.packed_rows(vector.len()).next_multiple_of(unit));
        vectors.chunks(vectors.len() / count).flat_map(each).collect()
    }
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;

    #[test]
    fn paired_order_alternates_the_halves_and_pads_each() {
        let order = RowOrder::Paired(2);
        let packed = order.arrange(&[1., 2., 3., -1., -2., -3.], order.packed_rows(6));
        assert_eq!(packed, [1., 2., -1., -2., 3., 0., -3., 0.]);
    }

    #[test]
    fn a_stack_splits_evenly_wherever_its_parts_end() {
        let parts =
            [&[1.0][..], &[2.0, 3.0, 4.0, 5.0], &[6.0]].map(|x| Tensor::from_values(Dtype::F32, [x.len(), 1], x));
        let split: Vec<_> = Matrix::stack(parts.into()).split(3).iter().map(Matrix::to_f32).collect();
        assert_eq!(split, [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]);
    }

    #[test]
    fn a_stack_of_mixed_types_keeps_every_value() {
        let top = Tensor::from_values(Dtype::Bf16, [1, 2], &[1e20, 2.0]);
        let bottom = Tensor::from_values(Dtype::F16, [1, 2], &[1.000_976_6, 4.0]);
        let matrix = Matrix::stack(vec![top, bottom]);
        assert_eq!(matrix.dtype(), Dtype::F32);
        assert_eq!(matrix.to_f32(), [bf16::from_f32(1e20).to_f32(), 2.0, 1.000_976_6, 4.0]);
        assert_eq!(matrix.row(1)[4..], 4f32.to_le_bytes());
    }
}
