//! `owner/name:QUANT`.

use super::*;
use crate::gguf::Models;

const NAMES: [&str; 8] = [
    "Tiny-Q4_K_M.gguf",
    "Tiny-UD-Q4_K_M.gguf",
    "Tiny-BF16.gguf",
    "tiny.f16.gguf",
    "mmproj-F16.gguf",
    "Q8_0/Tiny-Q8_0-00001-of-00002.gguf",
    "Q8_0/Tiny-Q8_0-00002-of-00002.gguf",
    "Tiny-Q6_K-00001-of-00002.gguf",
];

fn rig() -> Rig {
    Rig::new(NAMES.map(|name| (name.into(), name.into())).into())
}

#[test]
fn a_quant_fetches_its_own_files_and_is_then_found_offline() {
    let rig = rig();
    for (quant, index) in [("q4_k_m", 0), ("UD-Q4_K_M", 1), ("F16", 3), ("Tiny-BF16.gguf", 2), ("Q8_0", 5)] {
        let id = format!("{ID}:{quant}");
        assert_eq!(rig.hub().cached(&id), None, "{quant}");
        let file = rig.pull_id(&id).unwrap();
        assert_eq!((fs::read_to_string(&file).unwrap(), rig.hub().cached(&id)), (NAMES[index].into(), Some(file)));
    }
    assert_eq!(fs::read_dir(rig.repo("blobs")).unwrap().count(), 6);
}

#[test]
fn a_wrong_or_missing_quant_lists_those_that_there_are() {
    for id in [ID, "owner/model:Q4_K", "owner/model:Q6_K"] {
        let error = rig().pull_id(id).unwrap_err().to_string();
        assert!(error.ends_with("one of Q8_0, BF16, Q4_K_M, UD-Q4_K_M, f16"), "{error}");
    }
    assert!(matches!(Rig::new(model()).pull_id("owner/model:Q8_0"), Err(Error::NoGguf { .. })));
}

#[test]
fn each_is_listed_and_deleted_alone() {
    let rig = rig();
    let ids = ["owner/model:Q4_K_M", "owner/model:Q8_0"];
    ids.iter().for_each(|id| drop(rig.pull_id(id).unwrap()));
    let listed = || Vec::from_iter(rig.hub().stored().into_iter().map(|stored| (stored.id, stored.bytes)));
    assert_eq!(listed(), [(ids[0].into(), 16), (ids[1].into(), 68)]);
    rig.hub().remove(ids[1]).unwrap();
    assert_eq!((listed(), fs::read_dir(rig.repo("blobs")).unwrap().count()), (vec![(ids[0].into(), 16)], 1));
}

#[test]
fn every_tag_of_any_listing_finds_its_own_files() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = ["a", "Q4", "-", ".", "_", "/", "-00001", "-of-", "00001", "00002", "é", ".gguf"];
    let mut tags = 0;
    for _ in 0..2000 {
        let mut name = |_| String::from_iter((0..random.usize(..6)).map(|_| random.choice(pieces).unwrap())) + ".gguf";
        let models = Models::among(&Vec::from_iter((0..4).map(&mut name)));
        tags += models.tagged().inspect(|&(quant, files)| assert_eq!(models.find(quant), Some(files))).count();
    }
    assert!(tags > 2000);
}
