//! Files written by the `gguf` Python package, whole and damaged.

use std::{fs, sync::Arc};

use lockstep_core::{Bytes, quant::Quant};

use super::*;

const SHARDS: [&str; 2] = ["llama3-00001-of-00002.gguf", "llama3-00002-of-00002.gguf"];

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../tests/fixtures/gguf", name].iter().collect()
}

fn numbers(tensor: &Tensor) -> Vec<f32> {
    lockstep_core::Tensor::new(tensor.dtype, tensor.shape[..].try_into().unwrap(), Arc::new(tensor.data.clone()))
        .to_f32()
}

fn open_bytes(bytes: &[u8]) -> Result<Gguf, Error> {
    let file = tempfile::NamedTempFile::with_suffix(".gguf").unwrap();
    fs::write(&file, bytes).unwrap();
    Gguf::open(file.path())
}

#[test]
fn every_type_decodes_to_the_bits_that_the_gguf_package_gives() {
    let file = Gguf::open(&fixture("types.gguf")).unwrap();
    for dtype in Quant::ALL.map(Dtype::Quant).into_iter().chain([Dtype::F16, Dtype::Bf16]) {
        let [stored, decoded] = ["", ".decoded"].map(|suffix| &file.tensors[&format!("{dtype:?}{suffix}")]);
        assert_eq!((stored.dtype, decoded.dtype), (dtype, Dtype::F32));
        let [found, expected] =
            [stored, decoded].map(|tensor| Vec::from_iter(numbers(tensor).iter().map(|x| x.to_bits())));
        assert!(found.len() >= 1024 && found == expected, "{dtype:?}");
    }
}

#[test]
fn weights_round_to_the_bytes_that_the_gguf_package_gives() {
    let file = Gguf::open(&fixture("types.gguf")).unwrap();
    let weights = numbers(&file.tensors["weights"]);
    assert!(Quant::round_to_8_bits(&weights) == file.tensors["weights.Q8_0"].data.bytes());
    assert!(Quant::round_to_4_bits(&weights) == file.tensors["weights.Q4_0"].data.bytes());
}

#[test]
fn any_shard_opens_all_and_a_missing_one_is_named() {
    let [first, second] = SHARDS.map(|name| Gguf::open(&fixture(name)).unwrap());
    assert!(first.tensors.keys().eq(second.tensors.keys()) && first.tensors.len() == 22);
    assert_eq!(second.require::<String>("general.architecture").unwrap(), "llama");

    let folder = tempfile::tempdir().unwrap();
    for (name, expected) in
        [(SHARDS[0], "llama3-00002-of-00002.gguf is missing"), ("renamed.gguf", "end in -00001-of-00002.gguf")]
    {
        fs::copy(fixture(SHARDS[0]), folder.path().join(name)).unwrap();
        let error = Gguf::open(&folder.path().join(name)).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn each_fault_is_refused_by_name() {
    let whole = fs::read(fixture("types.gguf")).unwrap();
    let after = |name: &str| whole.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap() + name.len();
    // After a matrix's name come its rank, its two sizes, its type and its offset.
    let (tensor, key) = (after("Q4_K"), after("general.architecture"));
    let faults: [(usize, &[u8], &str); 12] = [
        (0, b"PK", "is not a GGUF file"),
        (4, &[0, 0, 0, 3], "big-endian GGUF is not supported"),
        (8, &[255; 8], "18446744073709551615 tensors"),
        (24, &[255; 8], "the name of key 1 has a string of"),
        (key, &[77], "key \"general.architecture\" has the unknown type 77"),
        (key, &[9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0], "has an array of 1099511627776 values"),
        (tensor, &[9], "tensor \"Q4_K\" has 9 dimensions"),
        (tensor + 4, &[32], "not whole blocks of Q4_K"),
        (tensor + 12, &[255; 8], "tensor \"Q4_K\" runs past the end"),
        (tensor + 20, &[16], "type IQ2_XXS of tensor \"Q4_K\" is not supported"),
        (tensor + 24, &[255; 8], "tensor \"Q4_K\" runs past the end"),
        (tensor + 24, &[32], "overlaps tensor \"Q4_K\""),
    ];
    for (at, bytes, expected) in faults {
        let mut damaged = whole.clone();
        damaged[at..at + bytes.len()].copy_from_slice(bytes);
        let error = open_bytes(&damaged).err().unwrap().to_string();
        assert!(error.contains(expected) && error.contains(".gguf"), "{error}");
    }
    for length in (0..2500).step_by(7).chain([whole.len() - 40]) {
        assert!(open_bytes(&whole[..length]).is_err(), "{length}");
    }
}
