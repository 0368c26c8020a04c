//! Tensor types, by their numbers in a file.

use lockstep_core::{Dtype, quant::Quant::*};

const KNOWN: [(u32, Dtype); 16] = [
    (0, Dtype::F32),
    (1, Dtype::F16),
    (30, Dtype::Bf16),
    (8, Dtype::Quant(Q8_0)),
    (2, Dtype::Quant(Q4_0)),
    (3, Dtype::Quant(Q4_1)),
    (6, Dtype::Quant(Q5_0)),
    (7, Dtype::Quant(Q5_1)),
    (10, Dtype::Quant(Q2_K)),
    (11, Dtype::Quant(Q3_K)),
    (12, Dtype::Quant(Q4_K)),
    (13, Dtype::Quant(Q5_K)),
    (14, Dtype::Quant(Q6_K)),
    (20, Dtype::Quant(IQ4_NL)),
    (23, Dtype::Quant(IQ4_XS)),
    (39, Dtype::Quant(MXFP4)),
];

/// Only so that a refusal can name them.
#[rustfmt::skip]
const OTHERS: [(u32, &str); 17] = [
    (9, "Q8_1"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"), (21, "IQ3_S"),
    (22, "IQ2_S"), (24, "I8"), (25, "I16"), (26, "I32"), (27, "I64"), (28, "F64"), (29, "IQ1_M"), (34, "TQ1_0"),
    (35, "TQ2_0"), (40, "NVFP4"),
];

/// The type, or else its name.
pub fn find(number: u32) -> Result<Dtype, String> {
    let name = || OTHERS.iter().find(|other| other.0 == number).map_or(number.to_string(), |other| other.1.into());
    KNOWN.iter().find(|known| known.0 == number).map(|known| known.1).ok_or_else(name)
}

pub fn supported() -> String {
    KNOWN.map(|(_, dtype)| format!("{dtype:?}")).join(", ")
}
