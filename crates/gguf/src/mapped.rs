//! Ranges of memory-mapped files.
#![allow(unsafe_code)]

use std::{fs::File, io, ops::Range, path::Path, sync::Arc};

use lockstep_core::Bytes;
use memmap2::Mmap;

/// Some of a file.
#[derive(Clone)]
pub struct Mapped {
    file: Arc<Mmap>,
    range: Range<usize>,
}

impl Mapped {
    /// All of one.
    pub fn open(path: &Path) -> io::Result<Mapped> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // SAFETY: the map is read-only. As in every loader, the file must not be rewritten in place while it is in use;
        // downloads replace files by renaming, which leaves a map alone.
        let file = unsafe { Mmap::map(&File::open(path)?) }?;
        Ok(Mapped { range: 0..file.len(), file: Arc::new(file) })
    }

    /// Another range of the same file, which must lie within it.
    pub fn part(&self, range: Range<usize>) -> Mapped {
        Mapped { file: self.file.clone(), range }
    }
}

impl Bytes for Mapped {
    fn bytes(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }

    #[cfg(unix)]
    fn release(&self) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the pages are a read-only view of a file, so reading them again brings back the same bytes. A
        // refusal only leaves them resident.
        unsafe { self.file.unchecked_advise_range(advice, self.range.start, self.range.len()) }.ok();
    }
}
