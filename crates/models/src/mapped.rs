//! Ranges of memory-mapped files.
#![allow(unsafe_code)]

use std::{fs::File, io, ops::Range, path::Path, sync::Arc};

use lockstep_core::Bytes;
use memmap2::Mmap;

pub fn map(path: &Path) -> io::Result<Arc<Mmap>> {
    // SAFETY: the map is read-only. As in every loader, the file must not be rewritten in place while it is in use;
    // downloads replace files by renaming, which leaves a map alone.
    unsafe { Mmap::map(&File::open(path)?) }.map(Arc::new)
}

#[derive(Clone)]
pub struct Mapped {
    pub file: Arc<Mmap>,
    pub range: Range<usize>,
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
