//! What a server sends can neither move the token nor choose a path.

use super::*;

#[test]
fn the_token_follows_redirects_only_within_the_endpoint() {
    let mut rig = Rig::new(model());
    rig.settings.token = Some(TOKEN.into());
    put(&rig.weights_partial(), &model()[WEIGHTS][..100]);
    let storage = Mock::start(model());
    let hop = |request: &mock::Request| Reply::status(307).with("location", request.path.replace(COMMIT, "moved"));
    storage.on(COMMIT, move |request, reply| *reply = hop(request));
    let storage_url = storage.url.clone();
    rig.mock.on(COMMIT, move |request, reply| match request.path.rsplit('/').next() {
        Some(WEIGHTS) => *reply = Reply::status(302).with("location", format!("{storage_url}{}", request.path)),
        Some(CONFIG) => *reply = hop(request),
        _ => (),
    });
    rig.assert_pulls(&model());
    assert_eq!(rig.mock.requests("moved").len(), 1);
    assert!(rig.mock.requests("").iter().all(|request| request.authorization == Some(format!("Bearer {TOKEN}"))));
    let seen: Vec<_> =
        storage.requests("").into_iter().map(|request| (request.authorization, request.offset)).collect();
    assert_eq!(seen, [(None, Some(100)), (None, Some(100))]);
}

#[test]
fn a_refused_token_is_not_quoted() {
    let mut rig = Rig::new(model());
    rig.settings.token = Some(TOKEN.into());
    rig.mock.on("", |_, reply| *reply = Reply { status: 401, ..Reply::ok(TOKEN) }.with("x-error-message", TOKEN));
    assert!(matches!(rig.pull(), Err(Error::TokenRefused { .. })));
}

#[test]
fn malformed_replies_are_errors() {
    type Alter = fn(&mock::Request, &mut Reply);
    let cases: [(&str, Alter); 7] = [
        ("/revision/", |_, reply| reply.replace(COMMIT, "../../../escaped")),
        ("/revision/", |_, reply| *reply = Reply::ok("<html>Sign in</html>")),
        ("/tree/", |_, reply| reply.replace(&mock::sha256(&model()[WEIGHTS]), "../../../escaped")),
        ("/tree/", |_, reply| *reply = Reply::ok("[]").with("link", "</tree?cursor=1>; rel=\"next\"")),
        (WEIGHTS, |request, reply| *reply = Reply::status(302).with("location", &request.path)),
        (WEIGHTS, |_, reply| *reply = Reply::status(302)),
        (WEIGHTS, |_, reply| *reply = Reply::status(206).with("content-range", "bytes 5-9/10")),
    ];
    for (number, (part, alter)) in cases.into_iter().enumerate() {
        let rig = Rig::new(model());
        rig.mock.on(part, alter);
        assert!(matches!(rig.pull(), Err(Error::BadReply { .. })), "case {number}");
        assert!(fs::read_dir(rig.folder.path()).unwrap().all(|entry| entry.unwrap().file_name() == "hub"));
    }
}

#[test]
fn an_index_may_name_only_safetensors_files_beside_it() {
    for name in ["../x.safetensors", "..\\x.safetensors", "original/x.safetensors", "x.bin", "x\n.safetensors"] {
        let mut files = sharded([SHARDS[0], name]);
        files.insert(name.into(), safetensors(1));
        let rig = Rig::new(files);
        assert!(matches!(rig.pull(), Err(Error::BadIndex { .. })), "{name}");
        assert!(rig.mock.requests(SHARDS[0]).is_empty());
    }
    assert!(matches!(Rig::new(sharded([SHARDS[0], "absent.safetensors"])).pull(), Err(Error::BadIndex { .. })));
}
