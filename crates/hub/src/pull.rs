//! The order of a pull: the listing, the config, the caller's verdict, small files, weights, and last the ref.
//! So an interrupted pull is never taken for a whole one, and an interrupted update leaves the old snapshot in use.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use crate::api::{self, Listing};
use crate::cache::{RepoCache, discard, file_len, private_name};
use crate::download::Download;
use crate::error::{Error, at};
use crate::files::{self, CONFIG, INDEX, WEIGHTS};
use crate::gguf::Models;
use crate::http::Client;
use crate::names::{Commit, RepoId};
use crate::{Progress, lock};

pub(crate) fn run(
    client: &Client,
    cache: &RepoCache,
    id: &RepoId,
    vet: &mut dyn FnMut(&Path) -> bool,
    progress: &mut dyn FnMut(Progress<'_>) -> ControlFlow<()>,
) -> Result<PathBuf, Error> {
    let commit = api::commit(client, id)?;
    let mut listing = api::listing(client, id, &commit, id.quant().is_some())?;
    if id.quant().is_none() && !listing.contains_key(WEIGHTS) && !listing.contains_key(INDEX) {
        // The refusal names the GGUF files that there are.
        listing = api::listing(client, id, &commit, true)?;
    }
    let (snapshot, models) = (cache.snapshot(&commit), Models::among(listing.keys()));
    let mut pull = Pull { client, cache, id, commit: &commit, listing: &listing, progress, done: 0, total: 0 };
    let absent = || match (id.repo().into(), models.choices(), id.quant()) {
        (_, choices, None) if choices.is_empty() => Error::NoWeights { id: id.to_string() },
        (repo, choices, _) if choices.is_empty() => Error::NoGguf { repo },
        (repo, choices, _) => Error::NoQuant { id: id.to_string(), repo, choices },
    };
    if let Some(quant) = id.quant() {
        let files = models.find(quant).ok_or_else(absent)?;
        pull.fetch_all(&Vec::from_iter(files.iter().map(String::as_str)), &[])?;
        return cache.save_commit(id, &commit).map(|()| snapshot.join(&files[0]));
    }
    let sharded = !listing.contains_key(WEIGHTS);
    if sharded && !listing.contains_key(INDEX) {
        return Err(absent());
    }
    if !listing.contains_key(CONFIG) {
        return Err(Error::NoConfig { id: id.to_string() });
    }
    let mut small: Vec<&str> = files::small(&listing).collect();
    let mut likely_weights = vec![WEIGHTS];
    if sharded {
        small.push(INDEX);
        // Until the index is here, the usual shard names stand in for it, so that the total does not jump.
        let names = listing.keys().map(String::as_str);
        likely_weights = names.filter(|name| name.starts_with("model") && name.ends_with(".safetensors")).collect();
    }

    pull.fetch_all(&[CONFIG], &[&small[..], &likely_weights].concat())?;
    if !vet(&snapshot) {
        return Err(Error::Declined { id: id.to_string() });
    }
    // A snapshot that another program completed needs no record, and its cache may be read-only.
    if let Err(error) = cache.save_listing(&commit, &listing)
        && crate::complete::snapshot(cache, id).as_ref() != Some(&snapshot)
    {
        return Err(error);
    }
    pull.fetch_all(&small, &likely_weights)?;
    let weights = if sharded { listed_shards(id, &snapshot, &listing)? } else { vec![WEIGHTS] };
    pull.fetch_all(&weights, &[])?;
    cache.save_commit(id, &commit)?;
    Ok(snapshot)
}

pub(crate) fn adapter(client: &Client, cache: &RepoCache, id: &RepoId) -> Result<PathBuf, Error> {
    let commit = api::commit(client, id)?;
    let listing = api::listing(client, id, &commit, false)?;
    if let Some(file) = files::ADAPTER.into_iter().find(|&file| !listing.contains_key(file)) {
        return Err(Error::NoAdapter { id: id.to_string(), file });
    }
    let progress = &mut |_: Progress<'_>| ControlFlow::Continue(());
    Pull { client, cache, id, commit: &commit, listing: &listing, progress, done: 0, total: 0 }
        .fetch_all(&files::ADAPTER, &[])?;
    cache.save_commit(id, &commit).map(|()| cache.snapshot(&commit))
}

fn listed_shards<'a>(id: &RepoId, snapshot: &Path, listing: &'a Listing) -> Result<Vec<&'a str>, Error> {
    let bad = |fault| Error::BadIndex { id: id.to_string(), fault };
    let path = snapshot.join(INDEX);
    let shards = files::shards(&fs::read(&path).map_err(at(&path))?).map_err(bad)?;
    let listed = |name: &String| match listing.get_key_value(name) {
        Some((name, _)) => Ok(name.as_str()),
        None => Err(bad(format!("names {name}, which the repository lacks"))),
    };
    shards.iter().map(listed).collect()
}

/// A pull under way. Every name given to its methods is a key of `listing`.
struct Pull<'a> {
    client: &'a Client,
    cache: &'a RepoCache,
    id: &'a RepoId,
    commit: &'a Commit,
    listing: &'a Listing,
    progress: &'a mut dyn FnMut(Progress<'_>) -> ControlFlow<()>,
    /// Bytes of the files that this pull has finished.
    done: u64,
    total: u64,
}

impl Pull<'_> {
    /// Fetches what is missing of `now`, counting what is missing of `later` towards the total.
    fn fetch_all(&mut self, now: &[&str], later: &[&str]) -> Result<(), Error> {
        let missing: Vec<&str> = now.iter().copied().filter(|name| !self.has(name)).collect();
        let expected = missing.iter().chain(later.iter().filter(|name| !self.has(name)));
        self.total = expected.map(|&name| self.listing[name].size).fold(self.done, u64::saturating_add);
        for name in missing {
            self.fetch(name)?;
            let size = self.listing[name].size;
            self.report(name, size)?;
            self.done = self.done.saturating_add(size);
        }
        Ok(())
    }

    fn fetch(&mut self, name: &str) -> Result<(), Error> {
        let Pull { client, cache, id, commit, listing, .. } = *self;
        let size = listing[name].size;
        let digest = listing[name].digest.as_ref();
        let digest = digest.ok_or_else(|| Error::BadReply { what: format!("no usable checksum for {name}") })?;
        let lock = lock::acquire(&cache.lock(digest), client.patience(), || {
            let len = cache.partial_len(digest);
            self.report(name, len.min(size)).map(|()| len)
        })?;
        // Where links are unavailable, huggingface_hub moves the blob into the snapshot.
        if self.has(name) {
            return Ok(());
        }
        let blob = cache.blob(digest);
        if file_len(&blob) != Some(size) {
            let download = Download { client, id, commit, name, size, digest };
            let mut report = |len| self.report(name, len);
            if lock.is_some() {
                download.run(&blob.with_extension("incomplete"), &blob, &mut report)?;
            } else {
                // Someone else may be writing the shared partial file, and nobody could resume from this one.
                let partial = private_name(&blob);
                download.run(&partial, &blob, &mut report).inspect_err(|_| discard(&partial))?;
            }
        }
        cache.link(commit, name, digest)
    }

    fn has(&self, name: &str) -> bool {
        file_len(&self.cache.snapshot(self.commit).join(name)) == Some(self.listing[name].size)
    }

    fn report(&mut self, file: &str, len: u64) -> Result<(), Error> {
        match (self.progress)(Progress { file, done: self.done.saturating_add(len), total: self.total }) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        }
    }
}
