//! What the cache holds, and removing it.

use std::{
    fs::{self, DirEntry, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use crate::{Error, Hub, error::at, files::CONFIG, names::RepoId};

/// A repository in the cache, whoever put it there.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Its id.
    pub id: String,
    /// What it takes on disk, with all revisions and unfinished files.
    pub bytes: u64,
    /// A snapshot that has a `config.json`: the complete one, if there is one.
    pub folder: PathBuf,
    /// Whether its main branch can be run.
    pub complete: bool,
}

impl Hub {
    /// Sorted by id. Never uses the network.
    pub fn stored(&self) -> Vec<Stored> {
        let describe = |entry: DirEntry| {
            let id = entry.file_name().to_str()?.strip_prefix("models--")?.replace("--", "/");
            let (path, complete) = (entry.path(), self.cached(&id));
            let begun = || {
                entries(&path.join("snapshots")).map(|entry| entry.path()).find(|folder| folder.join(CONFIG).exists())
            };
            Some(Stored { bytes: bytes_in(&path), complete: complete.is_some(), folder: complete.or_else(begun)?, id })
        };
        let mut stored: Vec<_> = entries(&self.cache).filter_map(describe).collect();
        stored.sort_by(|a, b| a.id.cmp(&b.id));
        stored
    }

    /// Deletes every revision of a repository, unless one of its files is being downloaded.
    pub fn remove(&self, id: &str) -> Result<(), Error> {
        let name = RepoId::parse(id)?.folder();
        let (folder, mut held) = (self.cache.join(&name), Vec::new());
        for lock in entries(&self.cache.join(".locks").join(&name)).filter_map(|entry| File::open(entry.path()).ok()) {
            if let Err(TryLockError::WouldBlock) = held.push_mut(lock).try_lock() {
                return Err(Error::InUse { id: id.into() });
            }
        }
        match fs::remove_dir_all(&folder) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(at(&folder)(cause)),
            _ => Ok(()),
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Links are not followed, so a blob counts once.
fn bytes_in(folder: &Path) -> u64 {
    let size =
        |entry: DirEntry| entry.metadata().map(|data| if data.is_dir() { bytes_in(&entry.path()) } else { data.len() });
    entries(folder).filter_map(|entry| size(entry).ok()).sum()
}
