//! That each type decodes as the `gguf` package does is tested in crates/models.

use super::*;

#[test]
fn packing_keeps_every_bit_and_adds_none() {
    let (mut random, mut packed) = (fastrand::Rng::with_seed(1), PackedRow::default());
    for (index, quant) in Quant::ALL.into_iter().enumerate() {
        assert_eq!(quant as usize, index);
        for units in [1, 3, 4, 20] {
            let stored: Vec<u8> = (0..units * quant.unit_bytes()).map(|_| random.u8(..)).collect();
            packed.fill(quant, &stored);
            assert_eq!(packed.codes.len() + packed.scales.len(), stored.len().div_ceil(4), "{quant:?}");
            for block in 0..units * quant.unit() / BLOCK_TERMS {
                let unpacked = quant.scheme().unpack(block, |word| packed.codes[word], |word| packed.scales[word]);
                assert_eq!(unpacked, quant.read(&stored, block), "{quant:?}");
            }
        }
    }
}

#[test]
fn operands_are_within_half_a_level_and_their_pairs_fit_a_byte_multiply() {
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..20_000 {
        let size = 2f32.powi(random.i32(-40..100));
        // Every other block is of a few values, so that pairs tie at the peak.
        let mut number = |_| if round % 2 == 0 { random.f32() - 0.5 } else { f32::from(random.i8(-2..=2)) };
        let block: [f32; BLOCK_TERMS] = std::array::from_fn(|term| number(term) * size);
        let Operands { levels, scale } = Operands::of(&block);
        assert!(levels.iter().zip(block).all(|(&level, x)| (f32::from(level) - x / scale).abs() <= 0.5001));
        assert!(levels.as_chunks().0.iter().all(|&[even, odd]| (i32::from(even) + i32::from(odd)).abs() <= 128));
    }
    for fault in [f32::NAN, f32::NEG_INFINITY] {
        assert!(!Operands::of(&std::array::from_fn(|term| if term == 9 { fault } else { 1.0 })).scale.is_finite());
    }
}
