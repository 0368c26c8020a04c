//! A product with one matrix or with experts, and the forms in which its kernel wants its weights and its input.

use lockstep_core::{Binning, Buffer, Epilogue, Op, Program, Weight};

use crate::{
    layout::{Form, Format},
    weights::{GATE_RUN, Packing},
};

#[derive(Clone, Copy)]
pub struct Product {
    pub input: Buffer,
    pub form: Form,
    pub routes: Option<Buffer>,
    pub binning: Binning,
    pub matrix: Weight,
    pub packing: Packing,
    pub bias: Option<Weight>,
    pub epilogue: Epilogue<Buffer>,
}

impl Product {
    /// The node at `index`, if it is one. A router's logits decide between experts by small margins, and cost next to
    /// nothing, so they are always worked out in f32 on ordinary cores.
    pub fn at(program: &Program, index: usize, exact: bool) -> Option<Self> {
        let (node, later) = program.nodes()[index..].split_first()?;
        let (input, routes, matrix, bias, epilogue) = match node.op {
            Op::Linear { input, matrix, bias, epilogue } => (input, None, matrix, bias, epilogue),
            Op::IndexedLinear { input, routes, experts, .. } => {
                (input, routes, experts.matrix, experts.bias, experts.epilogue())
            }
            _ => return None,
        };
        let reader = later.iter().find(|later| later.op.inputs().contains(&node.output));
        let is_router = reader.is_some_and(|reader| matches!(reader.op, Op::Route { .. }));
        let format = match Format::multiplied(program[matrix].dtype(), exact) {
            Format::F16 | Format::Bf16 if is_router => Format::F32,
            format => format,
        };
        let binning = Binning::of(&node.op);
        let packing = Packing {
            order: epilogue.row_order(GATE_RUN),
            experts: binning.experts,
            in_panels: matches!(format, Format::F32 | Format::Rounded),
        };
        let form = Form::new(format, program[input].width / program[matrix].columns());
        Some(Product { input, form, routes, binning, matrix, packing, bias, epilogue })
    }

    pub fn all(program: &Program, exact: bool) -> impl Iterator<Item = Product> {
        (0..program.nodes().len()).filter_map(move |index| Product::at(program, index, exact))
    }
}
