//! Copies pages between the pools and the host, through pinned staging.
//!
//! The copies go on the compute stream, which orders them with steps. Pinning memory is slow and freeing it waits for
//! the GPU, so staging comes in chunks of one size that are reused, and pages run on from one to the next. A restore
//! has no event of its own: its chunks are free once the host has waited for any step or save that was started
//! after it.

use std::{collections::VecDeque, iter, mem, ops::Range};

use lockstep_core::{DeviceError, PageId, Pools};

use crate::{
    driver::{Context, Event, Memory, Pinned, Stream},
    layout::pool_start,
};

const CHUNK_BYTES: usize = 4 << 20;
/// The most staging that an idle executor keeps.
const KEPT_BYTES: usize = 256 << 20;

pub struct Swap {
    context: Context,
    pub pages: Pools<usize>,
    page_bytes: Pools<u64>,
    spare: Vec<Pinned>,
    /// The chunks of restores that no step or save has followed yet.
    sent: Vec<Pinned>,
    saves: VecDeque<Save>,
}

struct Save {
    pages: Vec<PageId>,
    chunks: Vec<Pinned>,
    /// The chunks of the restores just before it.
    sent: Vec<Pinned>,
    done: Event,
}

/// One copy: some bytes of one of the pages, where they are in the pools, and which words of which chunk stage them.
struct Piece {
    page: usize,
    bytes: Range<usize>,
    offset: usize,
    chunk: usize,
    words: Range<usize>,
}

impl Swap {
    pub fn new(context: &Context, pages: Pools<usize>, page_bytes: Pools<u64>) -> Self {
        Swap { context: context.clone(), pages, page_bytes, spare: vec![], sent: vec![], saves: VecDeque::new() }
    }

    /// A page's bytes in the pools. One that is in none has none.
    pub fn place(&self, page: PageId) -> Range<usize> {
        let Some((kind, index)) = self.pages.locate(page) else { return 0..0 };
        let size = self.page_bytes[kind] as usize;
        let start = pool_start(&self.pages, &self.page_bytes, kind) as usize + index * size;
        start..start + size
    }

    fn pieces(&self, pages: impl Iterator<Item = PageId>) -> Vec<Piece> {
        let (mut pieces, mut staged) = (Vec::new(), 0);
        for (page, place) in pages.map(|page| self.place(page)).enumerate() {
            let (start, size, mut done) = (place.start, place.len(), 0);
            while done < size {
                let (chunk, at) = (staged / CHUNK_BYTES, staged % CHUNK_BYTES);
                let length = (size - done).min(CHUNK_BYTES - at);
                let words = at / 4..(at + length) / 4;
                pieces.push(Piece { page, bytes: done..done + length, offset: start + done, chunk, words });
                (done, staged) = (done + length, staged + length);
            }
        }
        pieces
    }

    fn chunks_for(&mut self, pieces: &[Piece]) -> Result<Vec<Pinned>, DeviceError> {
        let chunk = || self.spare.pop().map_or_else(|| Pinned::new(&self.context, CHUNK_BYTES / 4), Ok);
        iter::repeat_with(chunk).take(pieces.last().map_or(0, |last| last.chunk + 1)).collect()
    }

    /// # Safety
    /// `stream` must be drained before this or `pools` is dropped.
    pub unsafe fn save(&mut self, stream: &Stream, pools: &Memory, pages: &[PageId]) -> Result<(), DeviceError> {
        let pieces = self.pieces(pages.iter().copied());
        let (chunks, done, sent) = (self.chunks_for(&pieces)?, Event::new(&self.context)?, self.take_sent());
        let save = self.saves.push_back_mut(Save { pages: pages.to_vec(), chunks, sent, done });
        for Piece { offset, chunk, words, .. } in pieces {
            // SAFETY: the chunk is not touched again until the save's `done` event.
            unsafe { stream.start_download(pools, offset, &mut save.chunks[chunk][words]) }?;
        }
        stream.record(&save.done)
    }

    pub fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.saves.front().ok_or(DeviceError::NOTHING_SUBMITTED)?.done.wait()?;
        let Save { pages, chunks, sent, .. } = self.saves.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)?;
        let mut contents = vec![Vec::new(); pages.len()];
        for Piece { page, chunk, words, .. } in self.pieces(pages.into_iter()) {
            contents[page].extend_from_slice(bytemuck::cast_slice(&chunks[chunk][words]));
        }
        self.reuse(chunks.into_iter().chain(sent));
        Ok(contents)
    }

    /// # Safety
    /// As for [`save`](Self::save).
    pub unsafe fn restore(
        &mut self,
        stream: &Stream,
        pools: &Memory,
        pages: &[(PageId, Vec<u8>)],
    ) -> Result<(), DeviceError> {
        let pieces = self.pieces(pages.iter().map(|&(page, _)| page));
        let (chunks, first) = (self.chunks_for(&pieces)?, self.sent.len());
        self.sent.extend(chunks);
        for Piece { page, bytes, offset, chunk, words } in pieces {
            let staged = &mut self.sent[first + chunk][words];
            bytemuck::cast_slice_mut(staged).copy_from_slice(&pages[page].1[bytes]);
            // SAFETY: those words are not touched again until later work on the stream has been waited for.
            unsafe { stream.start_upload(staged, pools, offset) }?;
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
            self.spare.truncate(KEPT_BYTES / CHUNK_BYTES);
        }
    }
}
