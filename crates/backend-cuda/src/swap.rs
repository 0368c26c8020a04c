//! Copies pages between the pool and the host, each as one copy through pinned staging.
//!
//! The copies go on the compute stream, which orders them with steps. Pinning memory is slow and freeing it waits for
//! the GPU, so staging comes in chunks of one size that are reused. A restore has no event of its own: its chunks are
//! free once the host has waited for any step or save that was started after it.

use std::{collections::VecDeque, mem};

use lockstep_core::{DeviceError, PageId};

use crate::driver::{Context, Event, Memory, Pinned, Stream};

/// A chunk holds as many pages as fit in this, and at least one.
const CHUNK_BYTES: usize = 4 << 20;
/// The most staging that an idle executor keeps.
const KEPT_BYTES: usize = 256 << 20;

pub struct Swap {
    context: Context,
    page_words: usize,
    chunk_pages: usize,
    spare: Vec<Pinned>,
    /// The chunks of restores that no step or save has followed yet.
    sent: Vec<Pinned>,
    saves: VecDeque<Save>,
}

struct Save {
    pages: usize,
    chunks: Vec<Pinned>,
    /// The chunks of the restores just before it.
    sent: Vec<Pinned>,
    done: Event,
}

impl Swap {
    pub fn new(context: &Context, page_bytes: usize) -> Self {
        let (page_words, chunk_pages) = (page_bytes / 4, (CHUNK_BYTES / page_bytes.max(1)).max(1));
        Swap { context: context.clone(), page_words, chunk_pages, spare: vec![], sent: vec![], saves: VecDeque::new() }
    }

    fn chunk_words(&self) -> usize {
        (self.chunk_pages * self.page_words).max(1)
    }

    fn chunks_for(&mut self, pages: usize) -> Result<Vec<Pinned>, DeviceError> {
        let words = self.chunk_words();
        let chunk = |_| self.spare.pop().map_or_else(|| Pinned::new(&self.context, words), Ok);
        (0..pages.div_ceil(self.chunk_pages)).map(chunk).collect()
    }

    /// # Safety
    /// `stream` must be drained before this or `pool` is dropped.
    pub unsafe fn save(&mut self, stream: &Stream, pool: &Memory, pages: &[PageId]) -> Result<(), DeviceError> {
        let (chunks, done) = (self.chunks_for(pages.len())?, Event::new(&self.context)?);
        let (words, sent) = (self.page_words, self.take_sent());
        let save = self.saves.push_back_mut(Save { pages: pages.len(), chunks, sent, done });
        for (index, page) in pages.iter().enumerate() {
            let staged = &mut save.chunks[index / self.chunk_pages][index % self.chunk_pages * words..][..words];
            // SAFETY: the chunk is not touched again until the save's `done` event.
            unsafe { stream.start_download(pool, 4 * words * page.index(), staged) }?;
        }
        stream.record(&save.done)
    }

    pub fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.saves.front().ok_or(DeviceError::NOTHING_SUBMITTED)?.done.wait()?;
        let Save { pages, chunks, sent, .. } = self.saves.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)?;
        let (words, each) = (self.page_words, self.chunk_pages);
        let page = |index: usize| bytemuck::cast_slice(&chunks[index / each][index % each * words..][..words]).to_vec();
        let contents = (0..pages).map(page).collect();
        self.reuse(chunks.into_iter().chain(sent));
        Ok(contents)
    }

    /// # Safety
    /// As for [`save`](Self::save).
    pub unsafe fn restore(
        &mut self,
        stream: &Stream,
        pool: &Memory,
        pages: &[(PageId, Vec<u8>)],
    ) -> Result<(), DeviceError> {
        let words = self.page_words;
        for (pages, chunk) in pages.chunks(self.chunk_pages).zip(self.chunks_for(pages.len())?) {
            let chunk = self.sent.push_mut(chunk);
            for (index, (page, contents)) in pages.iter().enumerate() {
                let staged = &mut chunk[index * words..][..words];
                bytemuck::cast_slice_mut(staged).copy_from_slice(contents);
                // SAFETY: the chunk is not touched again until later work on the stream has been waited for.
                unsafe { stream.start_upload(staged, pool, 4 * words * page.index()) }?;
            }
        }
        Ok(())
    }

    /// The chunks that restores may still be reading. Hand them to [`reuse`](Self::reuse) once later work is done.
    pub fn take_sent(&mut self) -> Vec<Pinned> {
        mem::take(&mut self.sent)
    }

    pub fn reuse(&mut self, chunks: impl Iterator<Item = Pinned>) {
        self.spare.extend(chunks);
    }

    /// Frees what a burst left behind, unless that would wait for a copy. Call it with no step in flight.
    pub fn trim(&mut self) {
        if self.saves.is_empty() && self.sent.is_empty() {
            self.spare.truncate(KEPT_BYTES.div_ceil(4 * self.chunk_words()));
        }
    }
}
