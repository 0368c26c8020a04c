//! Copies pages between the pools and the host, or within a pool, on the queue that steps run on. A page's contents are its share of each
//! layer of its kind in turn, wherever the banks keep them.

use lockstep_core::{DeviceError, PageId, Pools};
use wgpu::{Buffer, SubmissionIndex};

use crate::{banks::Banks, context::Context};

/// A save is read back in buffers no larger than this, unless one page is.
const PART_BYTES: u64 = 64 << 20;

/// Every layer that has state.
pub struct Cache {
    pub pages: Pools<usize>,
    /// The attention layers, then the recurrent ones, and then any trace.
    pub layers: Vec<Banks>,
}

/// Pages on their way to the host: each buffer with the submission that fills it, and the sizes of its pages.
pub struct Save(Vec<(SubmissionIndex, Buffer, Vec<u64>)>);

impl Cache {
    /// The bank, offset and size of each share of a page.
    fn shares(&self, page: PageId) -> impl Iterator<Item = (&Buffer, u64, u64)> {
        self.layers.iter().filter_map(move |layer| {
            let (bank, offset) = layer.locate(self.pages.index_in(layer.kind, page)?);
            Some((bank, offset, layer.page_bytes))
        })
    }

    pub fn save(&self, context: &Context, pages: &[PageId]) -> Result<Save, DeviceError> {
        let size = |&page: &PageId| self.shares(page).map(|(.., bytes)| bytes).sum::<u64>();
        let largest = pages.iter().map(size).max().unwrap_or(0).max(1);
        let part = |pages: &[PageId]| {
            let sizes: Vec<u64> = pages.iter().map(size).collect();
            let readback = context.readback("saved pages", sizes.iter().sum())?;
            let (mut encoder, mut filled) = (context.device.create_command_encoder(&Default::default()), 0);
            for (bank, offset, bytes) in pages.iter().flat_map(|&page| self.shares(page)) {
                encoder.copy_buffer_to_buffer(bank, offset, &readback, filled, bytes);
                filled += bytes;
            }
            Ok((context.submit_for(encoder, &readback), readback, sizes))
        };
        let part_pages = (PART_BYTES.min(context.binding_bytes) / largest).max(1);
        let parts = pages.chunks(part_pages as usize).map(part).collect::<Result<_, DeviceError>>()?;
        context.check().map(|()| Save(parts))
    }

    /// WebGPU copies only from one buffer to another, so each page stops in one on its way.
    pub fn copy(&self, context: &Context, pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        let largest = self.layers.iter().map(|layer| layer.page_bytes).max().unwrap_or(0);
        let stop = context.storage("a page on its way", largest)?;
        let mut encoder = context.device.create_command_encoder(&Default::default());
        for &[from, to] in pages {
            for ((source, start, bytes), (target, offset, _)) in self.shares(from).zip(self.shares(to)) {
                encoder.copy_buffer_to_buffer(source, start, &stop, 0, bytes);
                encoder.copy_buffer_to_buffer(&stop, 0, target, offset, bytes);
            }
        }
        context.queue.submit([encoder.finish()]);
        context.check()
    }

    pub fn restore(&self, context: &Context, pages: &[(PageId, Vec<u8>)]) -> Result<(), DeviceError> {
        for (page, contents) in pages {
            let mut rest = &contents[..];
            for (bank, offset, bytes) in self.shares(*page) {
                let (share, later) = rest.split_at(bytes as usize);
                context.queue.write_buffer(bank, offset, share);
                rest = later;
            }
        }
        // Writes start only with a submission, and no step need follow.
        context.queue.submit([]);
        context.check()
    }
}

impl Save {
    pub fn finish(self, context: &Context) -> Result<Vec<Vec<u8>>, DeviceError> {
        let mut contents = Vec::new();
        for (submission, readback, sizes) in self.0 {
            context.read(submission, &readback, |mut rest| {
                for size in sizes {
                    let (page, later) = rest.split_at(size as usize);
                    contents.push(page.to_vec());
                    rest = later;
                }
            })?;
        }
        Ok(contents)
    }
}
