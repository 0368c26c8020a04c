//! The two questions put to the hub: which commit a revision is, and which files it has.
//! Commits and hashes are checked here, before they can become paths.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::digest::Digest;
use crate::files::POOLING_FOLDER;
use crate::http::{ATTEMPTS, Client, header_text};
use crate::names::{Commit, RepoId, is_file_name};
use crate::url::{next_page_query, segment};

const MAX_REPLY_BYTES: u64 = 32 << 20;
const MAX_PAGES: usize = 200;

pub(crate) struct Entry {
    pub size: u64,
    /// Absent if malformed. The hub masks the hashes of a gated model's weights, and the refusal of its
    /// `config.json` makes the better message.
    pub digest: Option<Digest>,
}

/// Files by name: those at the top level and, for a GGUF or an embedding model, those one folder down.
/// Those with unsafe names are left out.
pub(crate) type Listing = BTreeMap<String, Entry>;

pub(crate) fn commit(client: &Client, id: &RepoId) -> Result<Commit, Error> {
    #[derive(Deserialize)]
    struct Info {
        sha: String,
    }
    if let Some(commit) = id.pinned() {
        return Ok(commit);
    }
    let path = format!("api/models/{}/revision/{}", id.repo(), segment(id.revision()));
    let (info, _): (Info, _) = get_json(client, id, &path)?;
    Commit::parse(&info.sha).ok_or(Error::BadReply { what: "a malformed commit hash".into() })
}

#[derive(Deserialize)]
struct TreeItem {
    r#type: String,
    path: String,
    #[serde(flatten)]
    git: Object,
    lfs: Option<Object>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    oid: String,
    size: u64,
}

/// The top level, and one folder down too if `deep` or if there is a pooling folder.
pub(crate) fn listing(client: &Client, id: &RepoId, commit: &Commit, deep: bool) -> Result<Listing, Error> {
    let first = format!("api/models/{}/tree/{}", id.repo(), commit.as_str());
    let (mut path, depth) = if deep { (format!("{first}?recursive=true"), 2) } else { (first.clone(), 1) };
    let mut listing = Listing::new();
    for _ in 0..MAX_PAGES {
        let (items, link): (Vec<TreeItem>, _) = get_json(client, id, &path)?;
        if !deep && items.iter().any(|item| item.path == POOLING_FOLDER) {
            return self::listing(client, id, commit, true);
        }
        for item in
            items.into_iter().filter(|item| item.r#type == "file" && item.path.splitn(depth, '/').all(is_file_name))
        {
            let entry = match item.lfs {
                Some(lfs) => Entry { size: lfs.size, digest: Digest::lfs(&lfs.oid) },
                None => Entry { size: item.git.size, digest: Digest::git(&item.git.oid) },
            };
            listing.insert(item.path, entry);
        }
        match link.as_deref().and_then(next_page_query) {
            Some(query) => path = format!("{first}?{query}"),
            None => return Ok(listing),
        }
    }
    Err(Error::BadReply { what: "a file listing that does not end".into() })
}

/// The reply and its `Link` header.
fn get_json<T: DeserializeOwned>(client: &Client, id: &RepoId, path: &str) -> Result<(T, Option<String>), Error> {
    let attempt = || {
        let response = client.get(id, path, 0)?;
        let link = header_text(&response, "link").map(str::to_owned);
        let mut body = Vec::new();
        let mut reader = response.into_body().into_reader().take(MAX_REPLY_BYTES);
        reader.read_to_end(&mut body).map_err(|cause| client.interrupted(cause))?;
        let what = "a reply that is not the expected JSON".into();
        Ok((serde_json::from_slice(&body).or(Err(Error::BadReply { what }))?, link))
    };
    for failures in 1..ATTEMPTS {
        match attempt() {
            Err(Error::Network { .. }) => client.pause(failures),
            outcome => return outcome,
        }
    }
    attempt()
}
