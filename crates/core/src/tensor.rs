//! Weights as a checkpoint stores them, before a backend packs them.

use std::{borrow::Cow, fmt, sync::Arc};

use half::{bf16, f16};

use crate::quant::{BLOCK_TERMS, Quant};

/// How a tensor's numbers are stored, in little-endian order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dtype {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an f32.
    Bf16,
    /// In blocks, laid out as in GGUF.
    Quant(Quant),
}

impl Dtype {
    /// A row's length is a multiple of this.
    pub const fn unit(self) -> usize {
        if let Dtype::Quant(quant) = self { quant.unit() } else { 1 }
    }

    /// The size of this many numbers.
    pub const fn bytes(self, numbers: usize) -> usize {
        match self {
            Dtype::F32 => 4 * numbers,
            Dtype::F16 | Dtype::Bf16 => 2 * numbers,
            Dtype::Quant(quant) => numbers / quant.unit() * quant.unit_bytes(),
        }
    }

    /// The numbers of a stored row.
    pub fn decode(self, row: &[u8]) -> Vec<f32> {
        match self {
            Dtype::F32 => row.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
            Dtype::F16 => row.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
            Dtype::Bf16 => row.as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
            Dtype::Quant(quant) => {
                let (blocks, scheme) = (row.len() / quant.unit_bytes() * quant.unit() / BLOCK_TERMS, quant.scheme());
                (0..blocks).flat_map(|block| scheme.decode(&quant.read(row, block))).collect()
            }
        }
    }
}

impl fmt::Debug for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dtype::F32 => f.write_str("F32"),
            Dtype::F16 => f.write_str("F16"),
            Dtype::Bf16 => f.write_str("BF16"),
            Dtype::Quant(quant) => quant.fmt(f),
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

/// Makes a row's bytes from its index and the bytes that it is derived from.
type Derive = dyn Fn(&[u8], usize) -> Cow<'_, [u8]> + Send + Sync;

/// A tensor that is read a row at a time. A vector is a tensor of one column.
#[derive(Clone)]
pub struct Tensor {
    dtype: Dtype,
    rows: usize,
    columns: usize,
    data: Arc<dyn Bytes>,
    row: Arc<Derive>,
}

impl Tensor {
    /// Rows that lie one after another in `data`.
    ///
    /// # Panics
    /// If `data` is not exactly the size of the shape. Checkpoint readers check that first.
    pub fn new(dtype: Dtype, [rows, columns]: [usize; 2], data: Arc<dyn Bytes>) -> Self {
        let length = dtype.bytes(columns);
        assert_eq!(data.bytes().len(), rows * length, "a tensor's bytes must fill its shape");
        Tensor::derived(dtype, [rows, columns], data, move |bytes, index| bytes[index * length..][..length].into())
    }

    /// Rows that `row` makes from `data` as they are read, so that no second copy of the whole is ever held.
    ///
    /// # Panics
    /// If the columns are not whole units of the type.
    pub fn derived(
        dtype: Dtype,
        [rows, columns]: [usize; 2],
        data: Arc<dyn Bytes>,
        row: impl Fn(&[u8], usize) -> Cow<'_, [u8]> + Send + Sync + 'static,
    ) -> Self {
        assert!(columns.is_multiple_of(dtype.unit()), "a row must be whole blocks");
        Tensor { dtype, rows, columns, data, row: Arc::new(row) }
    }

    /// A tensor in memory that holds `values`, rounded to `dtype`.
    ///
    /// # Panics
    /// If the type is not a float.
    pub fn from_values(dtype: Dtype, shape: [usize; 2], values: &[f32]) -> Self {
        let bytes: Vec<u8> = match dtype {
            Dtype::F32 => values.iter().flat_map(|x| x.to_le_bytes()).collect(),
            Dtype::F16 => values.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(),
            Dtype::Bf16 => values.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect(),
            Dtype::Quant(quant) => panic!("there is no rounding to {quant:?}"),
        };
        Tensor::new(dtype, shape, Arc::new(bytes))
    }

    /// The same rows in another order: row `i` is what row `source(i)` was.
    pub fn reordered(self, source: impl Fn(usize) -> usize + Send + Sync + 'static) -> Self {
        let rows = self.rows;
        self.selected(rows, source)
    }

    /// The same for any number of `rows`.
    pub fn selected(self, rows: usize, source: impl Fn(usize) -> usize + Send + Sync + 'static) -> Self {
        let row = self.row;
        Tensor::derived(self.dtype, [rows, self.columns], self.data, move |bytes, index| row(bytes, source(index)))
    }

    /// The same numbers in the type that `encode` makes a row of.
    pub fn converted(self, dtype: Dtype, encode: fn(&[f32]) -> Vec<u8>) -> Self {
        let (row, from) = (self.row, self.dtype);
        Tensor::derived(dtype, [self.rows, self.columns], self.data, move |bytes, index| {
            encode(&from.decode(&row(bytes, index))).into()
        })
    }

    /// The same tensor, with each row passed through `edit` as it is read.
    pub fn edited(self, edit: fn(&mut Cow<'_, [u8]>)) -> Self {
        let row = self.row;
        Tensor::derived(self.dtype, [self.rows, self.columns], self.data, move |bytes, index| {
            let mut row = row(bytes, index);
            edit(&mut row);
            row
        })
    }

    /// How its rows are stored.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Its rows and its columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// The bytes of one row.
    pub fn row(&self, index: usize) -> Cow<'_, [u8]> {
        (self.row)(self.data.bytes(), index)
    }

    /// Every number, row by row.
    pub fn to_f32(&self) -> Vec<f32> {
        (0..self.rows).flat_map(|index| self.dtype.decode(&self.row(index))).collect()
    }

    /// Says that a backend now has its own copy.
    pub fn release(&self) {
        self.data.release();
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{}, {}]", self.dtype, self.rows, self.columns)
    }
}
