//! Pulls from a hub that works.

use super::*;

#[test]
fn writes_the_standard_layout() {
    let rig = Rig::new(model());
    rig.assert_pulls(&model());
    assert_eq!(fs::read_to_string(rig.repo("refs/main")).unwrap(), COMMIT);
    assert!(rig.repo(".no_exist").join(COMMIT).join("special_tokens_map.json").is_file());
    assert!(rig.weights_blob().is_file() && !rig.weights_partial().exists());
    #[cfg(unix)]
    assert_eq!(
        fs::read_link(rig.repo("snapshots").join(COMMIT).join(WEIGHTS)).unwrap(),
        Path::new("../../blobs").join(mock::sha256(&model()[WEIGHTS]))
    );
}

#[test]
fn fetches_only_what_is_needed_with_steady_progress() {
    let wanted = sharded(SHARDS);
    let mut files = wanted.clone();
    let extras = ["README.md", "consolidated.safetensors", "pytorch_model.bin", "original/model.safetensors"];
    files.extend(extras.map(|name| (name.into(), vec![1; 9])));
    let rig = Rig::new(files);
    let mut seen = Vec::new();
    let mut record = |at: crate::Progress<'_>| {
        seen.push((at.file.to_owned(), at.done, at.total));
        Continue(())
    };
    rig.hub().pull(ID, &mut |_| true, &mut record).unwrap();
    let total = wanted.values().map(|body| body.len() as u64).sum();
    assert!(seen.is_sorted_by_key(|at| at.1) && seen.iter().all(|at| at.2 == total));
    assert_eq!((&seen[0], seen.last().unwrap()), (&(CONFIG.into(), 0, total), &(SHARDS[1].into(), total, total)));
    rig.assert_pulls(&wanted);
    assert_eq!(rig.mock.requests("/resolve/").len(), wanted.len());
}

#[test]
fn a_declined_model_costs_only_its_config() {
    let rig = Rig::new(model());
    let result = rig.hub().pull(ID, &mut |folder| !folder.join(CONFIG).is_file(), &mut |_| Continue(()));
    assert!(matches!(result, Err(Error::Declined { .. })));
    assert_eq!(rig.mock.requests("/resolve/").len(), 1);
}

#[test]
fn revisions_are_cached_apart() {
    let rig = Rig::new(model());
    for id in [format!("{ID}@{COMMIT}"), format!("{ID}@refs/pr/1")] {
        assert_eq!(rig.hub().cached(ID), None);
        assert_eq!(rig.pull_id(&id).ok().unwrap(), rig.hub().cached(&id).unwrap());
    }
    assert!(rig.repo("refs/refs/pr/1").is_file() && !rig.repo("refs").join(COMMIT).exists());
}

#[test]
fn follows_listing_pages_on_the_endpoint() {
    let rig = Rig::new(model());
    let other = Mock::start(model());
    let link = format!("<{}/tree?cursor=2>; rel=\"next\"", other.url);
    rig.mock.on("/tree/", move |request, reply| {
        if !request.path.ends_with("?cursor=2") {
            *reply = Reply::ok("[]").with("link", &link);
        }
    });
    rig.assert_pulls(&model());
    assert!(other.requests("").is_empty());
}

#[test]
fn an_interrupted_update_leaves_the_old_snapshot_in_use() {
    let rig = Rig::new(model());
    let old = rig.pull().unwrap();
    let mut files = model();
    files.insert(WEIGHTS.into(), safetensors(5));
    rig.mock.set_files(files.clone());
    rig.mock.on("/revision/", |_, reply| reply.replace("0123", "ffff"));
    rig.cancel_at(WEIGHTS);
    assert_eq!(rig.hub().cached(ID), Some(old));
    rig.assert_pulls(&files);
    assert_eq!(rig.mock.requests(TOKENIZER).len(), 1, "unchanged blobs are shared");
}

#[test]
fn simultaneous_pulls_download_each_file_once() {
    let rig = Rig::new(model());
    rig.mock.on(WEIGHTS, |_, reply| reply.pace = Duration::from_millis(20));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| rig.pull().unwrap());
        }
    });
    rig.assert_pulls(&model());
    assert_eq!(rig.mock.requests("/resolve/").len(), model().len());
}

#[test]
fn a_stuck_lock_holder_can_be_cancelled_or_outwaited() {
    let mut rig = Rig::new(model());
    rig.settings.stall_timeout = Duration::from_millis(300);
    let lock = rig.settings.cache.join(format!(".locks/models--owner--model/{}.lock", mock::sha256(&model()[WEIGHTS])));
    put(&lock, "");
    put(&rig.weights_partial(), "theirs");
    let holder = fs::File::open(lock).unwrap();
    holder.lock().unwrap();
    rig.cancel_at(WEIGHTS);
    assert!(rig.mock.requests(WEIGHTS).is_empty());
    rig.assert_pulls(&model());
    assert_eq!(fs::read(rig.weights_partial()).unwrap(), b"theirs");
}

#[test]
fn unusable_repositories_get_their_own_errors() {
    let rig = Rig::new(model());
    assert!(matches!(rig.pull_id("../model"), Err(Error::MalformedId { .. })));
    assert!(matches!(rig.pull_id("owner/typo"), Err(Error::NotFound { .. })));
    assert!(matches!(rig.pull_id("owner/model@typo"), Err(Error::NoRevision { .. })));
    let without = |name: &str| model().into_iter().filter(|file| file.0 != name).collect();
    rig.mock.set_files(without(WEIGHTS));
    assert!(matches!(rig.pull(), Err(Error::NoWeights { .. })));
    rig.mock.set_files(without(CONFIG));
    assert!(matches!(rig.pull(), Err(Error::NoConfig { .. })));
    assert!(!rig.settings.cache.exists());
}

#[test]
fn a_gated_model_is_reported_although_its_hashes_are_masked() {
    let rig = Rig::new(model());
    rig.mock.on("", |request, reply| match request.path.contains("/resolve/") {
        true => *reply = Reply::status(401).with("x-error-code", "GatedRepo"),
        false => reply.replace(&mock::sha256(&model()[WEIGHTS]), &"*".repeat(64)),
    });
    assert!(matches!(rig.pull(), Err(Error::Gated { .. })));
}

#[test]
fn a_model_is_listed_and_removed_unless_it_is_being_downloaded() {
    let rig = Rig::new(model());
    let hub = Hub::new(rig.settings.clone()).unwrap();
    let listed = || {
        hub.stored().into_iter().map(|stored| (stored.id, stored.complete, stored.bytes / 600_000)).collect::<Vec<_>>()
    };
    rig.cancel_at(WEIGHTS);
    assert_eq!(listed(), [(ID.into(), false, 0)]);
    rig.assert_pulls(&model());
    assert_eq!(listed(), [(ID.into(), true, 1)]);

    let lock = rig.settings.cache.join(".locks/models--owner--model/a.lock");
    put(&lock, "");
    let holder = fs::File::open(lock).unwrap();
    holder.lock().unwrap();
    assert!(matches!(hub.remove(ID), Err(Error::InUse { .. })) && listed().len() == 1);
    drop(holder);
    assert!(matches!(hub.remove("../model"), Err(Error::MalformedId { .. })));
    hub.remove(ID).unwrap();
    assert_eq!(listed(), []);
}

#[test]
fn an_adapter_is_its_two_files_and_is_fetched_once() {
    let [config, weights] = crate::files::ADAPTER;
    let rig = Rig::new(
        [(config, b"{}".to_vec()), (weights, safetensors(900)), ("optimizer.pt", vec![1; 9])]
            .map(|(name, bytes)| (name.into(), bytes))
            .into(),
    );
    let folder = rig.hub().adapter(ID).unwrap();
    assert_eq!(
        (fs::read(folder.join(weights)).unwrap(), fs::read_dir(&folder).unwrap().count()),
        (safetensors(900), 2)
    );
    let requests = rig.mock.requests("").len();
    assert_eq!((rig.hub().adapter(ID).unwrap(), rig.mock.requests("").len()), (folder, requests));
    assert!(matches!(Rig::new(model()).hub().adapter(ID), Err(Error::NoAdapter { .. })));
}

#[test]
fn fetches_processors_and_pooling_and_sentencepiece_only_for_want_of_a_tokenizer() {
    let (mut wanted, mut files) = (with_extras(), with_extras());
    files.extend(["onnx/config.json", "1_Pooling/README.md", "1_Pooling/../x"].map(|name| (name.into(), vec![1])));
    Rig::new(files.clone()).assert_pulls(&wanted);

    files.insert(TOKENIZER.into(), vec![1]);
    wanted.insert(TOKENIZER.into(), vec![1]);
    wanted.retain(|name, _| !SENTENCE_PIECE.contains(&name.as_str()));
    Rig::new(files).assert_pulls(&wanted);
}
