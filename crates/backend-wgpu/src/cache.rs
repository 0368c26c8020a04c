//! One layer of the KV pool. shaders/shared/cache.wgsl has the layout.

use lockstep_core::{DeviceError, Heads, KvFormat, PageId};
use wgpu::Buffer;

use crate::{
    context::Context,
    kernel::Spec,
    layout::{BANKS, page_bytes},
};

pub struct CacheBanks {
    heads: Heads,
    format: KvFormat,
    /// Those past `used` are placeholders.
    banks: Vec<Buffer>,
    used: usize,
    bank_pages: usize,
}

impl CacheBanks {
    pub fn new(context: &Context, heads: Heads, format: KvFormat, pages: usize) -> Result<Self, DeviceError> {
        let fitting = (context.binding_bytes / page_bytes(&heads, format)).max(1) as usize;
        let used = pages.div_ceil(fitting).min(BANKS);
        let bank_pages = pages.div_ceil(used);
        let size = |bank| if bank < used { bank_pages as u64 * page_bytes(&heads, format) } else { 0 };
        let banks = (0..BANKS).map(|bank| context.storage("a bank of the KV cache", size(bank)));
        Ok(CacheBanks { heads, format, banks: banks.collect::<Result<_, _>>()?, used, bank_pages })
    }

    /// This layer's share of a page.
    pub fn page_bytes(&self) -> u64 {
        page_bytes(&self.heads, self.format)
    }

    /// The bank that holds a page, and its offset there.
    pub fn locate(&self, page: PageId) -> (&Buffer, u64) {
        (&self.banks[page.index() / self.bank_pages], (page.index() % self.bank_pages) as u64 * self.page_bytes())
    }

    pub fn bind(&self, spec: Spec) -> Spec {
        let spec = spec
            .size("QUERY_HEADS", self.heads.queries)
            .size("KV_HEADS", self.heads.kv)
            .size("KEY_WIDTH", self.heads.key_width)
            .size("VALUE_WIDTH", self.heads.value_width)
            .size("KV_BITS", self.format.bits())
            .float("KV_ZERO", self.format.zero())
            .size("BANKS", self.used)
            .size("BANK_PAGES", self.bank_pages);
        self.banks.iter().fold(spec, Spec::writes)
    }
}
