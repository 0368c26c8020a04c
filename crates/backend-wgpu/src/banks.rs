//! One layer's share of a pool of pages. shaders/shared/banks.wgsl reads it.

use lockstep_core::{DeviceError, Pools, StateKind};
use wgpu::Buffer;

use crate::{context::Context, kernel::Spec, layout::BANKS};

pub struct Banks {
    pub kind: StateKind,
    /// This layer's share of a page.
    pub page_bytes: u64,
    /// Those past `used` are placeholders.
    banks: Vec<Buffer>,
    used: usize,
    bank_pages: usize,
    table: usize,
}

impl Banks {
    pub fn new(context: &Context, pools: &Pools<usize>, kind: StateKind, page_bytes: u64) -> Result<Self, DeviceError> {
        let (pages, fitting) = (pools[kind].max(1), (context.binding_bytes / page_bytes).max(1) as usize);
        let used = pages.div_ceil(fitting).min(BANKS);
        let bank_pages = pages.div_ceil(used);
        let size = |bank| if bank < used { bank_pages as u64 * page_bytes } else { 0 };
        let banks = (0..BANKS).map(|bank| context.storage("a bank of the KV cache", size(bank)));
        let banks = banks.collect::<Result<_, _>>()?;
        Ok(Banks { kind, page_bytes, banks, used, bank_pages, table: pools.table_index(kind) })
    }

    /// The bank that holds the page with this index in its pool, and its offset there.
    pub fn locate(&self, index: usize) -> (&Buffer, u64) {
        (&self.banks[index / self.bank_pages], (index % self.bank_pages) as u64 * self.page_bytes)
    }

    pub fn bind(&self, spec: Spec) -> Spec {
        let spec = spec
            .size("BANKS", self.used)
            .size("BANK_PAGES", self.bank_pages)
            .size("PAGE_BYTES", self.page_bytes as usize)
            .size("TABLE", self.table);
        self.banks.iter().fold(spec, Spec::writes)
    }
}
