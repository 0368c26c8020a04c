//! One repository's part of the cache. Readers take no locks, so every entry appears by an atomic rename.
//!
//! ```text
//! .locks/models--owner--name/HASH.lock
//! models--owner--name/
//!     blobs/HASH, blobs/HASH.incomplete
//!     snapshots/COMMIT/FILE      a relative link to a blob
//!     refs/REVISION              a commit
//!     .no_exist/COMMIT/FILE      empty: the commit has no such file
//!     trees/COMMIT.json          file sizes, written by huggingface_hub
//!     .lockstep/COMMIT.json      file sizes, written here
//! ```
//!
//! Nothing is written to `trees`: given that listing, an offline `snapshot_download` rejects a snapshot that
//! lacks any of the repository's files, even the README.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::api::Listing;
use crate::digest::Digest;
use crate::error::{Error, at};
use crate::files;
use crate::names::{Commit, RepoId};

/// The size of each file of a commit.
pub(crate) type Sizes = BTreeMap<String, u64>;

#[derive(Deserialize, Serialize)]
struct SavedListing {
    format_version: u32,
    files: BTreeMap<String, SavedFile>,
}

#[derive(Deserialize, Serialize)]
struct SavedFile {
    size: u64,
}

pub(crate) struct RepoCache {
    folder: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, id: &RepoId) -> RepoCache {
        RepoCache { folder: cache.join(id.folder()), locks: cache.join(".locks").join(id.folder()) }
    }

    pub fn snapshot(&self, commit: &Commit) -> PathBuf {
        self.folder.join("snapshots").join(commit.as_str())
    }

    pub fn blob(&self, digest: &Digest) -> PathBuf {
        self.folder.join("blobs").join(digest.as_str())
    }

    pub fn lock(&self, digest: &Digest) -> PathBuf {
        self.locks.join(format!("{}.lock", digest.as_str()))
    }

    /// The length of the longest partial copy of a blob, whichever program is writing it.
    pub fn partial_len(&self, digest: &Digest) -> u64 {
        let entries = fs::read_dir(self.folder.join("blobs")).into_iter().flatten().flatten();
        let copies = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(digest.as_str()));
        copies.filter_map(|entry| file_len(&entry.path())).max().unwrap_or(0)
    }

    pub fn commit(&self, id: &RepoId) -> Option<Commit> {
        id.pinned().or_else(|| Commit::parse(fs::read_to_string(self.reference(id)).ok()?.trim()))
    }

    pub fn save_commit(&self, id: &RepoId, commit: &Commit) -> Result<(), Error> {
        if id.pinned().is_some() { Ok(()) } else { write(&self.reference(id), commit.as_str().as_bytes()) }
    }

    pub fn sizes(&self, commit: &Commit) -> Option<Sizes> {
        [".lockstep", "trees"].into_iter().find_map(|folder| {
            let saved: SavedListing = serde_json::from_slice(&fs::read(self.listing(folder, commit)).ok()?).ok()?;
            (saved.format_version == 1).then(|| saved.files.into_iter().map(|(name, file)| (name, file.size)).collect())
        })
    }

    /// Records what a commit holds, and marks what it lacks so that transformers need not ask either.
    pub fn save_listing(&self, commit: &Commit, listing: &Listing) -> Result<(), Error> {
        let files = listing.iter().map(|(name, entry)| (name.clone(), SavedFile { size: entry.size })).collect();
        let path = self.listing(".lockstep", commit);
        let json = serde_json::to_vec(&SavedListing { format_version: 1, files });
        write(&path, &json.map_err(io::Error::from).map_err(at(&path))?)?;
        let mut absent = files::OPTIONAL.into_iter().chain([files::WEIGHTS]).filter(|&n| !listing.contains_key(n));
        absent.try_for_each(|name| write(&self.absence(commit, name), b""))
    }

    pub fn is_marked_absent(&self, commit: &Commit, name: &str) -> bool {
        self.absence(commit, name).is_file()
    }

    /// Makes a blob appear in a snapshot as `name`.
    pub fn link(&self, commit: &Commit, name: &str, digest: &Digest) -> Result<(), Error> {
        let target: PathBuf = name.split('/').map(|_| "..").chain(["..", "blobs", digest.as_str()]).collect();
        publish(&self.snapshot(commit).join(name), |temporary| {
            // Windows allows symbolic links only to some accounts, and some file systems have no links at all.
            symlink(&target, temporary).or_else(|_| link_or_copy(&self.blob(digest), temporary))
        })
    }

    fn reference(&self, id: &RepoId) -> PathBuf {
        id.revision().split('/').fold(self.folder.join("refs"), |path, part| path.join(part))
    }

    fn listing(&self, folder: &str, commit: &Commit) -> PathBuf {
        self.folder.join(folder).join(format!("{}.json", commit.as_str()))
    }

    fn absence(&self, commit: &Commit, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit.as_str()).join(name)
    }
}

/// The length of the regular file that `path` is or links to.
pub(crate) fn file_len(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len())
}

pub(crate) fn create_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(at(parent)))
}

/// A name beside `path` that no other thread, process or machine is using.
pub(crate) fn private_name(path: &Path) -> PathBuf {
    path.with_added_extension(format!("{:016x}.incomplete", RandomState::new().hash_one(std::process::id())))
}

/// Removes a leftover. If that fails only space is lost, and the error that led here matters more.
pub(crate) fn discard(path: &Path) {
    fs::remove_file(path).ok();
}

/// Leaves a file alone if it is right already, so that a complete cache may be read-only.
fn write(path: &Path, content: &[u8]) -> Result<(), Error> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    publish(path, |temporary| fs::write(temporary, content))
}

fn publish(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
    create_parent(path)?;
    let temporary = private_name(path);
    create(&temporary)
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| discard(&temporary))
        .map_err(at(path))
}

fn link_or_copy(blob: &Path, path: &Path) -> io::Result<()> {
    fs::hard_link(blob, path).or_else(|_| fs::copy(blob, path).map(drop))
}

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
