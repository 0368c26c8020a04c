//! Block-scaled FP8 checkpoints: E4M3 numbers, with a scale for each block of a matrix.
//!
//! No kernel multiplies in FP8. A row is widened as it is read and then rounded to Q8_0, whose error is a fifth of what
//! E4M3's three bits of mantissa have already cost.

use std::sync::Arc;

use lockstep_core::{Bytes, Dtype, Tensor};

use crate::{Error, config::Config};

/// The rows and columns that share a scale, if the checkpoint is in FP8. Any other quantisation is refused, but for the
/// MXFP4 that gpt-oss was published in, whose tensors have names of their own.
pub fn block(config: &Config) -> Result<Option<[usize; 2]>, Error> {
    let Some(quantization) = config.section("quantization_config")? else { return Ok(None) };
    let method: String = quantization.optional("quant_method")?.unwrap_or_default();
    let supported = "block-scaled FP8, gpt-oss's MXFP4, GGUF files, and unquantised weights";
    let refuse = |what| Err(config.unsupported(what, supported));
    if method == "mxfp4" && config.optional::<String>("model_type")?.is_some_and(|name| name == "gpt_oss") {
        return Ok(None);
    }
    if method != "fp8" {
        return refuse(format!("quantisation {method:?}"));
    }
    quantization.allow_only("fmt", &["e4m3".into()])?;
    match quantization.optional::<[usize; 2]>("weight_block_size")? {
        Some(block) if block.contains(&0) => Err(config.fault(format!("`weight_block_size` is {block:?}"))),
        Some(block) => Ok(Some(block)),
        None => refuse("quantisation \"fp8\" with no `weight_block_size`".into()),
    }
}

/// A stack of `count` matrices, each with blocks of its own.
pub fn widen(
    data: Arc<dyn Bytes>,
    [count, rows, columns]: [usize; 3],
    [height, width]: [usize; 2],
    scales: Vec<f32>,
) -> Tensor {
    let numbers: [f32; 256] = std::array::from_fn(|byte| e4m3(byte as u8));
    Tensor::derived(Dtype::F32, [count * rows, columns], data, move |bytes, row| {
        let band = row / rows * rows.div_ceil(height) + row % rows / height;
        let blocks = bytes[row * columns..][..columns].chunks(width).zip(&scales[band * columns.div_ceil(width)..]);
        let mut wide = Vec::with_capacity(columns);
        for (block, scale) in blocks {
            wide.extend(block.iter().map(|&byte| (numbers[usize::from(byte)] * scale).to_le_bytes()));
        }
        wide.into_flattened().into()
    })
}

/// It has no infinities, and a NaN of each sign.
fn e4m3(byte: u8) -> f32 {
    let magnitude = match byte & 0x7f {
        0x7f => f32::NAN,
        subnormal @ ..8 => f32::from(subnormal) / 512.0,
        normal => f32::from_bits((u32::from(normal) << 20) + (120 << 23)),
    };
    if byte < 0x80 { magnitude } else { -magnitude }
}
