//! The ops that work on each row alone, and have no matrix.

use lockstep_core::{Activation, Buffer, DeviceError, Map, Routing, Weight};

use super::Planner;
use crate::{
    kernel::{COLUMN_THREADS, Variant},
    launch::Kernel,
    layout::Form,
};

pub(super) const WARP: usize = 32;

/// map.cu's `Expression`.
#[derive(Clone, Copy)]
enum Expression {
    Copy,
    Add,
    Gate,
    SharedGate,
    Join,
    Scale,
    SoftCap,
    Hadamard,
}

/// The rest of its arguments.
#[derive(Clone, Copy)]
struct Terms {
    a: (Buffer, usize),
    b: (Buffer, usize),
    parts: usize,
    number: f32,
    activation: Activation,
}

impl Terms {
    fn of(a: Buffer, b: Buffer) -> Self {
        Terms { a: (a, 0), b: (b, 0), parts: 1, number: 1.0, activation: Activation::Silu }
    }
}

impl Planner<'_> {
    pub(super) fn copy(&mut self, buffer: Buffer, form: Form) -> Result<(), DeviceError> {
        self.expression(Expression::Copy, Terms::of(buffer, buffer), buffer, form)
    }

    pub(super) fn map(&mut self, map: Map<Buffer>, output: Buffer, form: Form) -> Result<(), DeviceError> {
        let (expression, terms) = match map {
            Map::Gate(..) => return self.map(map.spelled_out(self.program[output].width), output, form),
            Map::Add(a, b) => (Expression::Add, Terms::of(a, b)),
            Map::Gated { activation, gates: a, values: b, shared } => {
                let expression = if shared { Expression::SharedGate } else { Expression::Gate };
                (expression, Terms { a, b, activation, ..Terms::of(a.0, b.0) })
            }
            Map::Join(a, b, parts) => (Expression::Join, Terms { parts, ..Terms::of(a, b) }),
            Map::Scale(a, number) => (Expression::Scale, Terms { number, ..Terms::of(a, a) }),
            Map::SoftCap(a, number) => (Expression::SoftCap, Terms { number, ..Terms::of(a, a) }),
            Map::Hadamard(a) => (Expression::Hadamard, Terms::of(a, a)),
        };
        self.expression(expression, terms, output, form)
    }

    fn expression(
        &mut self,
        expression: Expression,
        terms: Terms,
        output: Buffer,
        form: Form,
    ) -> Result<(), DeviceError> {
        let Terms { a, b, parts, number, activation } = terms;
        let arguments = self
            .columns(a)?
            .nested(&self.columns(b)?)
            .nested(&self.output(output, form)?)
            .word(expression as usize)
            .word(self.program[a.0].width / parts)
            .word(self.program[b.0].width / parts)
            .float(number)
            .curve(activation);
        let blocks = (self.program[output].width / form.parts).div_ceil(COLUMN_THREADS);
        let kernel = Kernel::Rowwise(self.kernels.get(Variant::Map)?, [blocks, form.parts]);
        self.push(kernel, output, arguments);
        Ok(())
    }

    pub(super) fn head_norm(
        &mut self,
        input: Buffer,
        gain: Weight,
        (head_width, epsilon): (usize, f32),
        output: Buffer,
        form: Form,
    ) -> Result<(), DeviceError> {
        let arguments = self.input(input)?.long(self.vector(gain)?).nested(&self.output(output, form)?);
        let arguments = arguments.word(self.program[gain].rows() / head_width).word(head_width).float(epsilon);
        self.rowwise(Variant::HeadNorm, output, WARP * self.program[output].width.div_ceil(head_width), arguments)
    }

    pub(super) fn route(
        &mut self,
        logits: Buffer,
        routing: Routing,
        [bias, factors]: [Weight; 2],
        output: Buffer,
        form: Form,
    ) -> Result<(), DeviceError> {
        let arguments = self
            .input(logits)?
            .long(self.vector(bias)?)
            .long(self.vector(factors)?)
            .nested(&self.output(output, form)?)
            .word(self.program[logits].width)
            .word(routing.sigmoid.into())
            .word(routing.normalised.into())
            .word(routing.groups)
            .word(routing.kept_groups);
        self.sorted = None;
        self.rowwise(Variant::Route, output, 1, arguments)
    }
}
