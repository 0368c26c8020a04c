//! Copies pages between the pool and the host, on the queue that steps run on. A page's contents are its share of each
//! layer in turn, wherever the banks keep them.

use lockstep_core::{DeviceError, PageId};
use wgpu::{Buffer, SubmissionIndex};

use crate::{cache::CacheBanks, context::Context};

/// A save is read back in buffers no larger than this, unless one page is.
const PART_BYTES: u64 = 64 << 20;

/// Pages on their way to the host.
pub struct Save {
    page_bytes: usize,
    /// Each buffer with the submission that fills it, and how many pages it holds.
    parts: Vec<(SubmissionIndex, Buffer, usize)>,
}

impl Save {
    pub fn start(context: &Context, cache: &[CacheBanks], pages: &[PageId]) -> Result<Self, DeviceError> {
        let page_bytes: u64 = cache.iter().map(CacheBanks::page_bytes).sum();
        let part_pages = (PART_BYTES.min(context.binding_bytes) / page_bytes.max(1)).max(1);
        let part = |pages: &[PageId]| {
            let readback = context.readback("saved pages", pages.len() as u64 * page_bytes)?;
            let (mut encoder, mut filled) = (context.device.create_command_encoder(&Default::default()), 0);
            for &page in pages {
                for layer in cache {
                    let (bank, offset) = layer.locate(page);
                    encoder.copy_buffer_to_buffer(bank, offset, &readback, filled, layer.page_bytes());
                    filled += layer.page_bytes();
                }
            }
            Ok((context.submit_for(encoder, &readback), readback, pages.len()))
        };
        let parts = pages.chunks(part_pages as usize).map(part).collect::<Result<_, DeviceError>>()?;
        context.check().map(|()| Save { page_bytes: page_bytes as usize, parts })
    }

    pub fn finish(self, context: &Context) -> Result<Vec<Vec<u8>>, DeviceError> {
        let (mut contents, size) = (Vec::new(), self.page_bytes);
        for (submission, readback, pages) in self.parts {
            context.read(submission, &readback, |bytes| {
                contents.extend((0..pages).map(|page| bytes[page * size..][..size].to_vec()));
            })?;
        }
        Ok(contents)
    }
}

pub fn restore(context: &Context, cache: &[CacheBanks], pages: &[(PageId, Vec<u8>)]) -> Result<(), DeviceError> {
    for (page, contents) in pages {
        let mut rest = &contents[..];
        for layer in cache {
            let ((bank, offset), (share, later)) = (layer.locate(*page), rest.split_at(layer.page_bytes() as usize));
            context.queue.write_buffer(bank, offset, share);
            rest = later;
        }
    }
    // Writes start only with a submission, and no step need follow.
    context.queue.submit([]);
    context.check()
}
