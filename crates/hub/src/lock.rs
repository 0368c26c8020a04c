//! One writer for each blob. These are the locks that Python's `filelock` takes (`flock`, `LockFileEx`), and the
//! system releases them when a process dies, so none is ever stale.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::cache::create_parent;
use crate::error::{Error, at};

const POLL: Duration = Duration::from_millis(50);

/// Held until dropped.
pub(crate) struct Lock {
    _file: File,
}

/// Waits for the lock for as long as `watch`, which reports the holder's progress or cancels, keeps changing.
///
/// Gives `None` if the file system has no locks, or if the holder has made no progress for `patience`.
pub(crate) fn acquire(
    path: &Path,
    patience: Duration,
    mut watch: impl FnMut() -> Result<u64, Error>,
) -> Result<Option<Lock>, Error> {
    create_parent(path)?;
    let (mut seen, mut since) = (0, Instant::now());
    while since.elapsed() <= patience {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) if is_linked(&file) => return Ok(Some(Lock { _file: file })),
            Ok(()) | Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
            Err(TryLockError::Error(_)) => break,
        }
        let progress = watch()?;
        if progress != seen {
            (seen, since) = (progress, Instant::now());
        }
    }
    Ok(None)
}

/// Another user's lock file in a shared cache may be read-only, which is enough to lock it.
fn open(path: &Path) -> Result<File, Error> {
    let writable = File::options().read(true).write(true).create(true).truncate(false).open(path);
    writable.or_else(|cause| File::open(path).or(Err(cause))).map_err(at(path))
}

/// Some versions of `filelock` delete the file on release, and a lock on a deleted file excludes nobody.
#[cfg(unix)]
fn is_linked(file: &File) -> bool {
    use std::os::unix::fs::MetadataExt;
    file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}

#[cfg(not(unix))]
fn is_linked(_: &File) -> bool {
    true
}
