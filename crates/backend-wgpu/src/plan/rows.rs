//! The ops that work on each row alone, and have no matrix.

use lockstep_core::{Activation, Buffer, DeviceError, Map, Routing, Weight, kv::GROUP};
use lockstep_shaders as shaders;

use super::Planner;

impl Planner<'_> {
    pub(super) fn head_norm(
        &mut self,
        input: Buffer,
        gain: Weight,
        head_width: usize,
        epsilon: f32,
        output: Buffer,
    ) -> Result<(), DeviceError> {
        let spec = self
            .sized(shaders::HEAD_NORM, output)
            .size("HEADS", self.program[gain].rows() / head_width)
            .size("HEAD_WIDTH", head_width)
            .float("EPSILON", epsilon)
            .reads(self.buffer(input))
            .reads(&self.vector(gain)?)
            .writes(self.buffer(output));
        self.groups(spec, output, self.program[output].width.div_ceil(head_width));
        Ok(())
    }

    pub(super) fn map(&mut self, map: Map<Buffer>, output: Buffer) {
        let width = self.program[output].width;
        let (mut activation, mut shared, mut parts, mut number) = (Activation::Silu, false, 1, 1.0);
        let (expression, a, b) = match map {
            Map::Hadamard(input) => {
                let spec = self.sized(shaders::HADAMARD, output).reads(self.buffer(input)).writes(self.buffer(output));
                return self.rowwise(spec, output, width / GROUP);
            }
            Map::Gate(..) => return self.map(map.spelled_out(width), output),
            Map::Add(a, b) => ("ADD", (a, 0), (b, 0)),
            Map::Gated { activation: own, gates, values, shared: is_shared } => {
                (activation, shared) = (own, is_shared);
                ("GATE", gates, values)
            }
            Map::Join(a, b, count) => {
                parts = count;
                ("JOIN", (a, 0), (b, 0))
            }
            Map::Scale(input, own) | Map::SoftCap(input, own) => {
                number = own;
                (if matches!(map, Map::Scale(..)) { "SCALE" } else { "SOFT_CAP" }, (input, 0), (input, 0))
            }
        };
        let spec = self
            .sized(shaders::MAP, output)
            .constant("EXPRESSION", expression)
            .size("A_WIDTH", self.program[a.0].width)
            .size("A_STRIDE", self.stride(a.0))
            .size("B_STRIDE", self.stride(b.0))
            .size("A_START", a.1)
            .size("B_START", b.1)
            .activation(activation)
            .constant("SHARED_GATE", shared)
            .size("PARTS", parts)
            .float("NUMBER", number);
        self.rowwise(spec.reads(self.buffer(a.0)).reads(self.buffer(b.0)).writes(self.buffer(output)), output, width);
    }

    pub(super) fn route(
        &mut self,
        logits: Buffer,
        routing: Routing,
        [bias, factors]: [Weight; 2],
        output: Buffer,
    ) -> Result<(), DeviceError> {
        let spec = self
            .sized(shaders::ROUTE, output)
            .size("EXPERTS", self.program[logits].width)
            .size("SLOTS", routing.slots)
            .constant("SIGMOID", routing.sigmoid)
            .constant("NORMALISED", routing.normalised)
            .size("GROUPS", routing.groups)
            .size("KEPT_GROUPS", routing.kept_groups)
            .size("INPUT_STRIDE", self.stride(logits))
            .reads(self.buffer(logits))
            .reads(&self.vector(bias)?)
            .reads(&self.vector(factors)?)
            .writes(self.buffer(output));
        self.groups(spec, output, 1);
        self.sorted = None;
        Ok(())
    }

    pub(super) fn combine(&mut self, input: Buffer, routes: Buffer, addend: Option<Buffer>, output: Buffer) {
        let spec = self
            .sized(shaders::COMBINE, output)
            .size("INPUT_STRIDE", self.stride(input))
            .size("ROUTES_STRIDE", self.stride(routes))
            .size("SLOTS", self.program[routes].width / 2)
            .constant("ADDS", addend.is_some())
            .reads(self.buffer(input))
            .reads(self.buffer(routes))
            .reads(addend.map_or(&self.unused, |addend| self.buffer(addend)))
            .writes(self.buffer(output));
        self.rowwise(spec, output, self.program[output].width);
    }
}
