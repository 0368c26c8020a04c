//! Downloads one blob. Bytes collect in a partial file, which survives failure and cancellation, and take the
//! blob's name only when their hash is right. Retries end, because only a new byte renews the allowance.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use ring::digest::Context;

use crate::cache::{create_parent, discard};
use crate::digest::Digest;
use crate::error::{Error, at};
use crate::http::{ATTEMPTS, Client, header_text, range_start};
use crate::names::{Commit, RepoId};
use crate::url::segment;

const CHUNK_BYTES: usize = 256 << 10;

/// Takes the number of the file's bytes on disk, and fails to cancel.
pub(crate) type Report<'a> = &'a mut dyn FnMut(u64) -> Result<(), Error>;

pub(crate) struct Download<'a> {
    pub client: &'a Client,
    pub id: &'a RepoId,
    pub commit: &'a Commit,
    pub name: &'a str,
    pub size: u64,
    pub digest: &'a Digest,
}

/// An open partial file, positioned after the `len` bytes that `hasher` has seen.
struct Partial<'a> {
    path: &'a Path,
    file: File,
    len: u64,
    hasher: Context,
}

impl Download<'_> {
    /// Completes `partial`, which nobody else may be writing, and renames it to `blob`.
    pub fn run(&self, partial: &Path, blob: &Path, report: Report<'_>) -> Result<(), Error> {
        create_parent(partial)?;
        // A wrong hash after resuming may be the fault of the old bytes, so it earns one fresh start.
        let passes = if partial.exists() { 2 } else { 1 };
        for _ in 0..passes {
            let mut open = self.resume(partial, report)?;
            self.complete(&mut open, report)?;
            open.file.sync_all().map_err(at(partial))?;
            drop(open.file);
            if self.digest.matches(open.hasher) {
                return fs::rename(partial, blob).map_err(at(blob));
            }
            discard(partial);
        }
        Err(Error::Checksum { file: self.name.into() })
    }

    /// Opens the partial file and hashes what it holds already.
    fn resume<'p>(&self, path: &'p Path, report: Report<'_>) -> Result<Partial<'p>, Error> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path).map_err(at(path))?;
        let mut len = file.metadata().map_err(at(path))?.len();
        if len > self.size {
            file.set_len(0).map_err(at(path))?;
            len = 0;
        }
        let mut hasher = self.digest.hasher(self.size);
        let mut buffer = vec![0; CHUNK_BYTES];
        for start in (0..len).step_by(CHUNK_BYTES) {
            report(len)?;
            let chunk = &mut buffer[..chunk_len(len - start)];
            file.read_exact(chunk).map_err(at(path))?;
            hasher.update(chunk);
        }
        Ok(Partial { path, file, len, hasher })
    }

    fn complete(&self, partial: &mut Partial<'_>, report: Report<'_>) -> Result<(), Error> {
        let mut failures = 0;
        while partial.len < self.size {
            let before = partial.len;
            report(before)?;
            match self.attempt(partial, report) {
                Err(error @ Error::Network { .. }) => {
                    failures = if partial.len > before { 1 } else { failures + 1 };
                    if failures == ATTEMPTS {
                        return Err(error);
                    }
                    self.client.pause(failures);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn attempt(&self, partial: &mut Partial<'_>, report: Report<'_>) -> Result<(), Error> {
        let name = Vec::from_iter(self.name.split('/').map(segment)).join("/");
        let path = format!("{}/resolve/{}/{name}", self.id.repo(), self.commit.as_str());
        let response = self.client.get(self.id, &path, partial.len)?;
        let mut position = match response.status().as_u16() {
            206 => header_text(&response, "content-range")
                .and_then(range_start)
                .filter(|&start| start <= partial.len)
                .ok_or_else(|| Error::BadReply { what: format!("the wrong range of {}", self.name) })?,
            _ => 0,
        };
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; CHUNK_BYTES];
        while partial.len < self.size {
            let count = match body.read(&mut buffer[..chunk_len(self.size - position)]) {
                Ok(0) => return Err(self.client.interrupted(format_args!("{} ended early", self.name))),
                Ok(count) => count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => 0,
                Err(cause) => return Err(self.client.interrupted(cause)),
            };
            // A server that ignores the range repeats bytes that are on disk already.
            let fresh = &buffer[chunk_len(partial.len - position).min(count)..count];
            partial.file.write_all(fresh).map_err(at(partial.path))?;
            partial.hasher.update(fresh);
            partial.len += fresh.len() as u64;
            position += count as u64;
            report(partial.len)?;
        }
        Ok(())
    }
}

fn chunk_len(remaining: u64) -> usize {
    remaining.min(CHUNK_BYTES as u64) as usize
}
