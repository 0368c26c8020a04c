//! Device memory, allocated when a launch first points to it, and the kernels' structs that describe it.

use lockstep_core::{Buffer, DeviceError, RotaryId, Rows, Weight, adapter::SiteId, wire::RESULT_WORDS};

use super::Planner;
use crate::{
    driver::Memory,
    launch::Arguments,
    layout::{self, Form, Format},
    weights::{self, OUTPUT_UNIT, Packing},
};

/// What a piece of device memory is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Scratch(Buffer, Form),
    Packed(Weight, Packing),
    Table(Weight),
    Vector(Weight),
    Bias(Weight, Packing),
    Angles(RotaryId),
    Pools,
    Adapters,
    Queries,
    Partials,
    Bins,
    Scores,
    Results,
}

impl Planner<'_> {
    pub(super) fn take(&mut self, key: Key) -> Result<Memory, DeviceError> {
        self.memory.remove(&key).map_or_else(|| self.allocate(key), Ok)
    }

    pub(super) fn address(&mut self, key: Key) -> Result<u64, DeviceError> {
        if !self.memory.contains_key(&key) {
            self.memory.insert(key, self.allocate(key)?);
        }
        Ok(self.memory[&key].address())
    }

    /// Null for none.
    pub(super) fn vector(&mut self, weight: impl Into<Option<Weight>>) -> Result<u64, DeviceError> {
        weight.into().map_or(Ok(0), |weight| self.address(Key::Vector(weight)))
    }

    fn allocate(&self, key: Key) -> Result<Memory, DeviceError> {
        let (program, limits, stream) = (self.program, &self.limits, self.stream);
        let scratch = |bytes| Memory::new(self.context, bytes, "scratch space");
        let released = |weight: Weight, memory| {
            program[weight].release();
            memory
        };
        match key {
            Key::Scratch(buffer, form) => {
                scratch(form.bytes(program[buffer], limits)).and_then(|memory| stream.zero(&memory).map(|()| memory))
            }
            Key::Packed(weight, packing) => {
                released(weight, stream.upload(&weights::pack(&program[weight], packing), "the weights"))
            }
            Key::Table(weight) => released(weight, stream.upload(&weights::plain(&program[weight]), "the weights")),
            Key::Vector(weight) => stream.upload(&program[weight].to_f32(), "the weights"),
            Key::Bias(weight, Packing { order, experts, .. }) => {
                stream.upload(&order.arrange_each(&program[weight].to_f32(), experts, OUTPUT_UNIT), "the weights")
            }
            Key::Angles(rotary) => {
                let mut table = Vec::new();
                program[rotary].extend_table(&mut table, limits.context);
                stream.upload(&table, "a rotary table")
            }
            Key::Pools => Memory::new(self.context, limits.pages.bytes(&layout::page_bytes(program)), "the KV cache"),
            Key::Adapters => Memory::new(self.context, program.adapter_bytes(), "adapters")
                .and_then(|memory| stream.zero(&memory).map(|()| memory)),
            Key::Queries => scratch(layout::query_bytes(program, limits, self.kernels.exact)),
            Key::Partials => scratch(layout::partial_bytes(program, limits)),
            Key::Bins => scratch(self.bins.bytes()),
            Key::Scores => scratch(Form::PLAIN.bytes(program[program.logits()], limits)),
            Key::Results => Memory::new(self.context, (4 * RESULT_WORDS * limits.step_draws) as u64, "results"),
        }
    }

    /// The kernels' `Input`, from a column on.
    pub(super) fn columns(&mut self, (buffer, first): (Buffer, usize)) -> Result<Arguments, DeviceError> {
        let start = self.address(Key::Scratch(buffer, Form::PLAIN))? + (first * size_of::<f32>()) as u64;
        Ok(Arguments::default().long(start).long(Format::F32.stride(self.program[buffer].width) as u64))
    }

    /// The same for whole rows. It is null for none.
    pub(super) fn input(&mut self, buffer: impl Into<Option<Buffer>>) -> Result<Arguments, DeviceError> {
        buffer.into().map_or(Ok(Arguments::default().long(0).long(0)), |buffer| self.columns((buffer, 0)))
    }

    /// The kernels' `Adapters`. A slot is each site's share in turn.
    pub(super) fn adapters(&mut self, site: SiteId) -> Result<Arguments, DeviceError> {
        let (sites, rank) = (self.program.sites(), self.program.room().rank);
        let [before, all] =
            [site.index(), sites.len()].map(|end| sites[..end].iter().map(|site| site.most_words(rank)).sum::<usize>());
        let start = self.address(Key::Adapters)? + (before * size_of::<u32>()) as u64;
        Ok(Arguments::default().long(start).word(all).word(self.program[site].parts.len()).word(rank))
    }

    /// The kernels' `Output`.
    pub(super) fn output(&mut self, buffer: Buffer, form: Form) -> Result<Arguments, DeviceError> {
        self.output_in_parts(buffer, form, form.parts)
    }

    /// The same for a kernel that takes each of `parts` for a row.
    pub(super) fn output_in_parts(
        &mut self,
        buffer: Buffer,
        form: Form,
        parts: usize,
    ) -> Result<Arguments, DeviceError> {
        let (shape, data) = (self.program[buffer], self.address(Key::Scratch(buffer, form))?);
        let (width, for_draws) = (shape.width / parts, shape.rows == Rows::Draws);
        let sizes = Arguments::default().long(data).word(form.format.stride(width)).word(width);
        Ok(sizes.word(form.format as usize).word(for_draws.into()))
    }
}
