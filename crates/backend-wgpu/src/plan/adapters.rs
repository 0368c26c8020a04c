//! The ops of adapters.

use lockstep_core::{Buffer, Rows, adapter::SiteId};
use lockstep_shaders::{self as shaders, Shader};

use super::Planner;
use crate::kernel::Spec;

/// The numbers that one workgroup takes a row down to.
const SHRINK_COLUMNS: usize = 4;

impl Planner<'_> {
    fn over_site(&self, shader: Shader, site: SiteId, output: Buffer) -> Spec {
        let rank = self.program.room().rank;
        self.sized(shader, output)
            .constant("FOR_DRAWS", self.program[output].rows == Rows::Draws)
            .size("SLOT_WORDS", self.program[site].most_words(rank))
            .size("PARTS", self.program[site].parts.len())
            .size("RANK", rank)
            .reads(&self.adapters[site.index()])
    }

    pub(super) fn shrink(&mut self, input: Buffer, site: SiteId, output: Buffer) {
        let spec = self.over_site(shaders::SHRINK, site, output).size("DEPTH", self.program[site].depth);
        let spec = spec.reads(self.buffer(input)).writes(self.buffer(output));
        self.groups(spec, output, self.program[output].width.div_ceil(SHRINK_COLUMNS));
    }

    pub(super) fn expand(&mut self, [reduced, sums]: [Buffer; 2], site: SiteId, output: Buffer) {
        let spec = self.over_site(shaders::EXPAND, site, output).size("REDUCED_STRIDE", self.stride(reduced));
        let spec = spec.reads(self.buffer(reduced)).reads(self.buffer(sums)).writes(self.buffer(output));
        self.rowwise(spec, output, self.program[output].width);
    }
}
