//! Which snapshots count as complete.

use super::*;

/// A cache as transformers leaves it where there are no links: files, a ref and no listing.
fn foreign(files: &Files) -> Rig {
    let rig = Rig::new(files.clone());
    put(&rig.repo("refs/main"), COMMIT);
    for (name, body) in files {
        put(&rig.repo("snapshots").join(COMMIT).join(name), body);
    }
    rig
}

#[test]
fn a_cached_model_needs_no_network() {
    let mut rig = Rig::new(model());
    rig.settings.offline = true;
    assert!(matches!(rig.pull(), Err(Error::Offline { .. })));
    assert!(rig.mock.requests("").is_empty());
    rig.settings.offline = false;
    let snapshot = rig.pull().unwrap();
    let requests = rig.mock.requests("").len();
    assert_eq!(rig.hub().fetch(ID, &mut |_| false, &mut |_| Break(())).unwrap(), snapshot);
    rig.settings.offline = true;
    assert_eq!(rig.pull().unwrap(), snapshot);
    assert_eq!(rig.mock.requests("").len(), requests);
}

#[test]
fn a_pull_interrupted_at_any_file_is_incomplete() {
    for name in sharded(SHARDS).keys() {
        let rig = Rig::new(sharded(SHARDS));
        rig.cancel_at(name);
        assert_eq!(rig.hub().cached(&format!("{ID}@{COMMIT}")), None, "{name}");
    }
}

#[test]
fn a_foreign_snapshot_needs_every_file() {
    for files in [model(), sharded(SHARDS)] {
        assert!(foreign(&files).hub().cached(ID).is_some());
        for name in files.keys() {
            let rig = foreign(&files);
            fs::remove_file(rig.repo("snapshots").join(COMMIT).join(name)).unwrap();
            assert_eq!(rig.hub().cached(ID), None, "{name}");
            rig.assert_pulls(&files);
            assert_eq!(rig.mock.requests("/resolve/").len(), 1);
        }
    }
}

#[test]
fn foreign_weights_that_are_cut_short_are_incomplete() {
    let mut files = model();
    files.get_mut(WEIGHTS).unwrap().pop();
    assert_eq!(foreign(&files).hub().cached(ID), None);
}

#[test]
fn evidence_excuses_a_missing_template_file() {
    let mut files = model();
    files.remove(TEMPLATE);
    let sizes: serde_json::Map<_, _> = files
        .iter()
        .map(|(name, body)| (name.clone(), serde_json::json!({"size": body.len(), "blob_id": ""})))
        .collect();
    for (path, content) in [
        (format!(".no_exist/{COMMIT}/{TEMPLATE}"), String::new()),
        (format!("snapshots/{COMMIT}/{TOKENIZER_CONFIG}"), r#"{"chat_template": "x"}"#.into()),
        (format!("trees/{COMMIT}.json"), serde_json::json!({"format_version": 1, "files": sizes}).to_string()),
    ] {
        let rig = foreign(&files);
        put(&rig.repo(&path), content);
        assert!(rig.hub().cached(ID).is_some(), "{path}");
    }
}

#[test]
fn a_ref_must_hold_a_commit() {
    let rig = foreign(&model());
    put(&rig.repo("refs/main"), format!("../snapshots/{COMMIT}"));
    assert_eq!(rig.hub().cached(ID), None);
}

#[test]
fn a_listed_file_must_be_there_even_if_the_listing_is_of_the_top_level() {
    let files = with_extras();
    let sizes = files.iter().map(|(name, body)| (name.clone(), serde_json::json!({"size": body.len()})));
    for folder in ["trees", ".lockstep"] {
        let sizes = serde_json::Map::from_iter(sizes.clone().filter(|(name, _)| folder == "trees" || name != POOLING));
        let listing = serde_json::json!({"format_version": 1, "files": sizes}).to_string();
        for name in files.keys() {
            let rig = foreign(&files);
            put(&rig.repo(&format!("{folder}/{COMMIT}.json")), &listing);
            assert!(rig.hub().cached(ID).is_some());
            fs::remove_file(rig.repo("snapshots").join(COMMIT).join(name)).unwrap();
            assert_eq!(rig.hub().cached(ID), None, "{name} in {folder}");
            rig.assert_pulls(&files);
        }
    }
}

#[test]
fn without_a_listing_the_config_says_which_files_to_expect() {
    for (config, names) in [
        (r#"{"vision_config": {}}"#, &["preprocessor_config.json"][..]),
        (r#"{"model_type": "bert"}"#, &[MODULES, POOLING, "sentence_bert_config.json"]),
        (r#"{"model_type": "m2m_100"}"#, &SENTENCE_PIECE),
    ] {
        for name in names {
            let mut files = with_extras();
            files.insert(CONFIG.into(), config.into());
            files.remove(*name);
            let rig = foreign(&files);
            put(&rig.repo(".no_exist").join(COMMIT).join(TOKENIZER), "");
            assert_eq!(rig.hub().cached(ID), None, "{name}");
            put(&rig.repo(".no_exist").join(COMMIT).join(name), "");
            assert!(rig.hub().cached(ID).is_some(), "{name}");
        }
    }
}
