//! Weights as a checkpoint stores them, before a backend packs them.

use std::{fmt, sync::Arc};

use half::{bf16, f16};

/// How one number of a tensor is stored, in little-endian order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dtype {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an f32.
    Bf16,
}

impl Dtype {
    /// Bytes in one number.
    pub const fn size(self) -> usize {
        match self {
            Dtype::F32 => 4,
            Dtype::F16 | Dtype::Bf16 => 2,
        }
    }

    fn decode(self, bytes: &[u8]) -> f32 {
        match self {
            Dtype::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
            Dtype::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Dtype::Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        }
    }
}

/// Where a tensor's bytes live: usually a range of a mapped file.
pub trait Bytes: Send + Sync {
    /// The bytes, at any alignment.
    fn bytes(&self) -> &[u8];

    /// A hint that the bytes have been copied and need not stay resident. They remain readable.
    fn release(&self) {}
}

impl Bytes for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// A row-major tensor. A vector is a tensor of one column.
#[derive(Clone)]
pub struct Tensor {
    dtype: Dtype,
    rows: usize,
    columns: usize,
    data: Arc<dyn Bytes>,
}

impl Tensor {
    /// # Panics
    /// If `data` is not exactly the size of the shape. Checkpoint readers check that first.
    pub fn new(dtype: Dtype, [rows, columns]: [usize; 2], data: Arc<dyn Bytes>) -> Self {
        assert_eq!(data.bytes().len(), rows * columns * dtype.size(), "a tensor's bytes must fill its shape");
        Tensor { dtype, rows, columns, data }
    }

    /// A tensor in memory that holds `values`, rounded to `dtype`.
    pub fn from_values(dtype: Dtype, shape: [usize; 2], values: &[f32]) -> Self {
        let bytes: Vec<u8> = match dtype {
            Dtype::F32 => values.iter().flat_map(|x| x.to_le_bytes()).collect(),
            Dtype::F16 => values.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(),
            Dtype::Bf16 => values.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect(),
        };
        Tensor::new(dtype, shape, Arc::new(bytes))
    }

    fn values(&self) -> impl Iterator<Item = f32> {
        self.data.bytes().chunks_exact(self.dtype.size()).map(|bytes| self.dtype.decode(bytes))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{}, {}]", self.dtype, self.rows, self.columns)
    }
}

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
        let (dtype, columns) = (parts[0].dtype, parts[0].columns);
        assert!(parts.iter().all(|part| part.columns == columns), "stacked tensors must have the same columns");
        if parts.iter().any(|part| part.dtype != dtype) {
            for part in &mut parts {
                *part = Tensor::from_values(Dtype::F32, [part.rows, columns], &part.values().collect::<Vec<_>>());
            }
        }
        Matrix { parts }
    }

    /// The type of every number.
    pub fn dtype(&self) -> Dtype {
        self.parts[0].dtype
    }

    /// Rows in all parts together.
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }

    /// Numbers in a row.
    pub fn columns(&self) -> usize {
        self.parts[0].columns
    }

    /// The size as stored.
    pub fn size(&self) -> u64 {
        (self.rows() * self.columns() * self.dtype().size()) as u64
    }

    /// The bytes of one row.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, mut index: usize) -> &[u8] {
        for part in &self.parts {
            if index < part.rows {
                let length = part.columns * part.dtype.size();
                return &part.data.bytes()[index * length..][..length];
            }
            index -= part.rows;
        }
        panic!("a row past the end of a matrix was read")
    }

    /// Every number, row by row.
    pub fn to_f32(&self) -> Vec<f32> {
        self.parts.iter().flat_map(Tensor::values).collect()
    }

    /// Tells the parts that a backend now has its own copy.
    pub fn release(&self) {
        self.parts.iter().for_each(|part| part.data.release());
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paired_order_alternates_the_halves_and_pads_each() {
        let order = RowOrder::Paired(2);
        let packed = order.arrange(&[1., 2., 3., -1., -2., -3.], order.packed_rows(6));
        assert_eq!(packed, [1., 2., -1., -2., 3., 0., -3., 0.]);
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
