//! What the cache holds, and removing it.

use std::{
    fs::{self, DirEntry, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use crate::{
    Error, Hub,
    cache::{RepoCache, file_len},
    error::at,
    files::CONFIG,
    gguf::Models,
    names::RepoId,
};

/// A repository in the cache, or one of its GGUF models, whoever put it there.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Its id.
    pub id: String,
    /// What it takes on disk, which for a repository includes all revisions and unfinished files.
    pub bytes: u64,
    /// A snapshot that has a `config.json`: the complete one, if there is one. Or the first GGUF file.
    pub folder: PathBuf,
    /// Whether its main branch can be run.
    pub complete: bool,
}

impl Hub {
    /// Sorted by id. Never uses the network.
    pub fn stored(&self) -> Vec<Stored> {
        let named = |entry: DirEntry| {
            Some((entry.file_name().to_str()?.strip_prefix("models--")?.replace("--", "/"), entry.path()))
        };
        let describe = |(id, path): &(String, PathBuf)| {
            let (id, complete) = (id.clone(), self.cached(id));
            let begun = || {
                entries(&path.join("snapshots")).map(|entry| entry.path()).find(|folder| folder.join(CONFIG).exists())
            };
            Some(Stored { bytes: bytes_in(path), complete: complete.is_some(), folder: complete.or_else(begun)?, id })
        };
        let repos: Vec<_> = entries(&self.cache).filter_map(named).collect();
        let mut stored: Vec<_> = repos.iter().filter_map(describe).collect();
        for (repo, snapshot) in
            repos.iter().filter_map(|(repo, _)| Some((repo, self.snapshot(&RepoId::parse(repo).ok()?)?)))
        {
            stored.extend(Models::in_folder(&snapshot).tagged().map(|(quant, files)| Stored {
                id: format!("{repo}:{quant}"),
                bytes: files.iter().filter_map(|name| file_len(&snapshot.join(name))).sum(),
                folder: snapshot.join(&files[0]),
                complete: true,
            }));
        }
        stored.sort_by(|a, b| a.id.cmp(&b.id));
        stored
    }

    /// Deletes every revision of a repository, or with `:QUANT` that model alone, unless a file is being downloaded there.
    pub fn remove(&self, id: &str) -> Result<(), Error> {
        let parsed = RepoId::parse(id)?;
        let name = parsed.folder();
        let (folder, mut held) = (self.cache.join(&name), Vec::new());
        for lock in entries(&self.cache.join(".locks").join(&name)).filter_map(|entry| File::open(entry.path()).ok()) {
            if let Err(TryLockError::WouldBlock) = held.push_mut(lock).try_lock() {
                return Err(Error::InUse { id: id.into() });
            }
        }
        if let Some(quant) = parsed.quant() {
            return self.snapshot(&parsed).map_or(Ok(()), |snapshot| remove_gguf(&folder, &snapshot, quant));
        }
        match fs::remove_dir_all(&folder) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(at(&folder)(cause)),
            _ => Ok(()),
        }
    }

    fn snapshot(&self, id: &RepoId) -> Option<PathBuf> {
        let cache = RepoCache::new(&self.cache, id);
        cache.commit(id).map(|commit| cache.snapshot(&commit))
    }
}

/// Removes the files, and the repository's own blobs that they link to.
fn remove_gguf(repo: &Path, snapshot: &Path, quant: &str) -> Result<(), Error> {
    for name in Models::in_folder(snapshot).find(quant).unwrap_or_default() {
        let link = snapshot.join(name);
        let blob = fs::read_link(&link).ok().and_then(|target| Some(repo.join("blobs").join(target.file_name()?)));
        [link]
            .into_iter()
            .chain(blob.filter(|blob| blob.is_file()))
            .try_for_each(|path| fs::remove_file(&path).map_err(at(&path)))?;
    }
    Ok(())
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
