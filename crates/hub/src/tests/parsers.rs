//! Examples and seeded properties for every parser.

use std::path::Component;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::complete::declared_len;
use crate::http::range_start;
use crate::names::{Commit, RepoId};
use crate::settings::expand_vars;
use crate::url::{Url, next_page_query};
use crate::{files, is_repo_id};

#[test]
fn ids() {
    for id in ["gpt2", "Qwen/Qwen2.5-0.5B", "a_b/c@v1.0", "a/b@refs/pr/1"] {
        assert!(is_repo_id(id), "{id}");
    }
    let bad = ["", "/a", "a/", "a/b/c", "./a", "~/a", "a--b", "a b", "C:\\a", "a.git", "a@", "a@..", "a@b@c", "a@nul"];
    for id in bad {
        assert!(!is_repo_id(id), "{id}");
    }
}

#[test]
fn redirect_targets() {
    let base = Url::parse("https://hub.test/a/b?q").unwrap();
    for (location, target, same) in [
        ("/c?u=http://x", "https://hub.test/c?u=http://x", true),
        ("c", "https://hub.test/a/c", true),
        ("?r", "https://hub.test/a/b?r", true),
        ("https://hub.test:443/c", "https://hub.test:443/c", true),
        ("https://hub.test:444/c", "https://hub.test:444/c", false),
        ("//cdn.hub.test/c", "https://cdn.hub.test/c", false),
        ("https://hub.test@cdn.test/c", "https://hub.test@cdn.test/c", false),
    ] {
        let next = base.follow(location).unwrap();
        assert_eq!((next.uri().to_string().as_str(), next.same_origin(&base)), (target, same));
    }
    assert!(base.follow("http://hub.test/c").is_none() && base.follow("file:///c").is_none());
}

/// Text that is dense in the characters that these parsers care about.
const TRICKY: &str = r"(a|b1|a|b1|\.\.|//|[-./@:?\\$<>{}é\x00 ]){0,7}";

fn stays_inside(path: &str) -> bool {
    !path.contains(['\\', ':', '\0']) && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn accepted_ids_stay_inside_the_cache(repo in TRICKY, revision in TRICKY) {
        for id in [format!("a@{revision}"), repo].iter().flat_map(|text| RepoId::parse(text)) {
            prop_assert!(stays_inside(&id.folder()) && !id.folder().contains('/') && stays_inside(id.revision()));
            prop_assert_eq!(RepoId::parse(&id.to_string()).unwrap(), id);
        }
    }

    #[test]
    fn ordinary_ids_are_accepted(id in r"([A-Za-z0-9]{1,9}/)?[a-z]([-._]?[A-Z0-9]){0,9}(@v[0-9](/[0-9])?)?") {
        prop_assert!(is_repo_id(&id));
    }

    #[test]
    fn hashes_are_only_digits(digits in "[0-9a-f]{39}", last in any::<char>()) {
        let text = format!("{digits}{last}");
        prop_assert_eq!(Commit::parse(&text).is_some(), "0123456789abcdef".contains(last));
        prop_assert_eq!(crate::digest::Digest::git(&text).is_some(), Commit::parse(&text).is_some());
    }

    #[test]
    fn accepted_shards_stay_inside_the_snapshot(stem in TRICKY) {
        let index = serde_json::json!({"weight_map": {"w": format!("{stem}.safetensors")}}).to_string();
        for name in files::shards(index.as_bytes()).unwrap_or_default() {
            prop_assert!(stays_inside(&name) && !name.contains('/'));
        }
    }

    #[test]
    fn only_a_location_with_a_host_changes_the_origin(location in TRICKY) {
        let base = Url::parse("https://hub.test/a/b").unwrap();
        if let Some(next) = base.follow(&location) {
            prop_assert!(next.same_origin(&base) || location.starts_with("//"));
        }
    }

    #[test]
    fn headers_round_trip(start: u64, cursor in "[a-z=%,]{1,9}", noise in TRICKY) {
        prop_assert_eq!(range_start(&format!("bytes {start}-{noise}")), Some(start));
        let link = format!("</t?p>; rel=\"prev\", </t?{cursor}>; rel=\"next\"");
        prop_assert_eq!(next_page_query(&link), Some(cursor.as_str()));
        prop_assert_eq!((range_start(&noise), next_page_query(&noise)), (None, None));
    }

    #[test]
    fn unset_variables_stay_as_written(text in TRICKY) {
        prop_assert_eq!(expand_vars(&text, &|_| None), std::ffi::OsString::from(&text));
    }

    #[test]
    fn a_cut_safetensors_file_never_looks_whole(len in 0..40usize, cut: prop::sample::Index, byte: u8) {
        let mut file = safetensors(len);
        let cut = cut.index(file.len());
        prop_assert_eq!(declared_len(&file[..]), Some(file.len() as u64));
        prop_assert_ne!(declared_len(&file[..cut]), Some(cut as u64));
        file[cut] = byte;
        prop_assert!(declared_len(&file[..]).is_none_or(|len| len >= 8));
    }
}
