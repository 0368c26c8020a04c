//! Stored tensors in the layouts that products need. Each makes its rows as they are read, so none holds a second copy.

use std::{cell::RefCell, ops::Range, sync::Arc};

use lockstep_core::{Bytes, Dtype, Tensor, quant::Quant};

/// Rows of a transposed matrix that are made in one pass over the stored one.
const BAND: usize = 64;

/// Some of another's bytes.
pub struct Window {
    pub whole: Arc<dyn Bytes>,
    pub range: Range<usize>,
}

impl Bytes for Window {
    fn bytes(&self) -> &[u8] {
        &self.whole.bytes()[self.range.clone()]
    }

    fn release(&self) {
        self.whole.release();
    }
}

/// Stands for the data of a view that reads its sources itself, and passes a release on to them.
struct Sources<F>(F);

impl<F: Fn() + Send + Sync> Bytes for Sources<F> {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    fn release(&self) {
        (self.0)();
    }
}

/// Rows `within` of each of the `count` equal parts of a tensor, such as its heads.
pub fn of_each(tensor: Tensor, count: usize, within: Range<usize>) -> Tensor {
    let (each, kept) = (tensor.shape()[0] / count, within.len());
    tensor.selected(count * kept, move |row| row / kept * each + within.start + row % kept)
}

/// In each run of `width` rows, the even ones and then the odd ones.
pub fn evens_first(tensor: Tensor, width: usize) -> Tensor {
    tensor.reordered(move |row| row / width * width + row % (width / 2) * 2 + row % width / (width / 2))
}

/// Each of `count` stacked matrices, transposed. Quantised blocks run the other way, and so become f32.
pub fn transposed(mut stored: Tensor, count: usize) -> Tensor {
    /// Which view, matrix and first column a band is of, and its rows.
    type Band = (Arc<()>, [usize; 2], Vec<u8>);
    thread_local! {
        /// Readers go through neighbouring rows, so each thread keeps the last band that it made.
        static LAST: RefCell<Option<Band>> = const { RefCell::new(None) };
    }
    if let Dtype::Quant(_) = stored.dtype() {
        stored = stored.converted(Dtype::F32, |row| row.iter().flat_map(|x| x.to_le_bytes()).collect());
    }
    let (dtype, height, width) = (stored.dtype(), stored.shape()[0] / count, stored.shape()[1]);
    let (view, source, length) = (Arc::new(()), stored.clone(), dtype.bytes(height));
    Tensor::derived(dtype, [count * width, height], Arc::new(Sources(move || source.release())), move |_, row| {
        let (matrix, first) = (row / width, row % width / BAND * BAND);
        let kept = LAST.take().filter(|(of, place, _)| Arc::ptr_eq(of, &view) && *place == [matrix, first]);
        let last = kept.unwrap_or_else(|| {
            let band = if dtype == Dtype::F32 { band::<4> } else { band::<2> };
            let rows = matrix * height..(matrix + 1) * height;
            (view.clone(), [matrix, first], band(&stored, rows, first..width.min(first + BAND)))
        });
        let bytes = last.2[(row % width - first) * length..][..length].to_vec();
        LAST.set(Some(last));
        bytes.into()
    })
}

/// The transpose of a part of a tensor whose numbers have `SIZE` bytes.
fn band<const SIZE: usize>(tensor: &Tensor, rows: Range<usize>, columns: Range<usize>) -> Vec<u8> {
    let height = rows.len();
    let mut numbers = vec![[0; SIZE]; columns.len() * height];
    for (index, row) in rows.enumerate() {
        for (column, number) in tensor.row(row).as_chunks().0[columns.clone()].iter().enumerate() {
            numbers[column * height + index] = *number;
        }
    }
    numbers.into_flattened()
}

/// gpt-oss keeps neighbouring codes in one byte, and exponents apart. A block in GGUF begins with its exponent, and
/// each of its bytes has codes that are half a block apart.
pub fn mxfp4(codes: Arc<dyn Bytes>, exponents: Arc<dyn Bytes>, shape: [usize; 2]) -> Tensor {
    let (dtype, blocks) = (Dtype::Quant(Quant::MXFP4), shape[1] / Quant::MXFP4.unit());
    let both = [codes.clone(), exponents.clone()];
    Tensor::derived(dtype, shape, Arc::new(Sources(move || both.iter().for_each(|x| x.release()))), move |_, row| {
        let (codes, exponents) = (codes.bytes().as_chunks::<16>().0, exponents.bytes());
        let mut bytes = Vec::with_capacity(dtype.bytes(shape[1]));
        for block in row * blocks..(row + 1) * blocks {
            bytes.push(exponents[block]);
            for (low, high) in codes[block][..8].iter().zip(&codes[block][8..]) {
                bytes.extend([low & 15 | high << 4, low >> 4 | high & 0xf0]);
            }
        }
        bytes.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transposed_rows_are_right_in_any_order_and_with_two_views_in_turn() {
        let (count, height, width) = (2, 3, 2 * BAND + 5);
        let numbers: Vec<f32> = (0..count * height * width).map(|x| x as f32).collect();
        let views = [Dtype::F16, Dtype::F32]
            .map(|dtype| transposed(Tensor::from_values(dtype, [count * height, width], &numbers), count));
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let (view, matrix, column) = (&views[random.usize(..2)], random.usize(..count), random.usize(..width));
            let expected: Vec<f32> = (0..height).map(|row| numbers[(matrix * height + row) * width + column]).collect();
            assert_eq!(view.dtype().decode(&view.row(matrix * width + column)), expected);
        }
    }
}
