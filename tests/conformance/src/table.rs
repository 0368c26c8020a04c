//! Every check that needs no model, as one list: each op case, each fusion against its parts, the guard regions and
//! the flows.

use lockstep_core::{Device, Dtype, Heads, KvFormat, quant::Quant, self_test};

use crate::{
    Arithmetic, Failure,
    flow::Flow,
    guard,
    ops::{Case, Tail},
    report::OpResult,
};

/// One line of the table.
#[derive(Clone, Copy, Debug)]
pub enum Check {
    /// Against the reference, within the tolerance of the device's arithmetic.
    Op(Case),
    /// Against the same device with no fusions, bit for bit.
    Fusion(Case),
    /// See [`guard`].
    Guard(Heads, KvFormat),
    /// Against the same device running one plain step at a time, bit for bit.
    Flow(Flow),
    /// What an exact engine runs as it starts.
    SelfTest(KvFormat),
}

impl Check {
    /// The whole table.
    pub fn all() -> impl Iterator<Item = Check> {
        let fusable = Case::all().filter(|case| matches!(case, Case::Linear { tail, .. } if *tail != Tail::Plain));
        let tables = Quant::ALL.map(|quant| Case::Embed(Dtype::Quant(quant), 3 * quant.unit()));
        let (ops, flows) = (Case::all().chain(tables).map(Check::Op), Flow::ALL.map(Check::Flow));
        let guards = guard::HEADS.map(|heads| Check::Guard(heads, KvFormat::F16));
        let guards = guards.into_iter().chain([Check::Guard(guard::HEADS[1], KvFormat::Q4)]);
        ops.chain(fusable.map(Check::Fusion)).chain(guards).chain(flows)
    }

    /// What an exact device must pass besides.
    pub fn exact() -> impl Iterator<Item = Check> {
        [KvFormat::F16, KvFormat::Q8, KvFormat::Q4].into_iter().map(Check::SelfTest).chain([Check::Op(Case::Tiny)])
    }

    /// A short description.
    pub fn name(&self) -> String {
        match self {
            Check::Op(case) => case.name(),
            Check::Fusion(case) => format!("fused against unfused {}", case.name()),
            Check::Guard(Heads { queries, kv, key_width, value_width, .. }, format) => {
                format!("guard regions {format:?} {queries}/{kv}x{key_width}/{value_width}")
            }
            Check::Flow(flow) => flow.name().into(),
            Check::SelfTest(format) => format!("self-test {format:?}"),
        }
    }

    /// Runs the check.
    pub fn run(&self, device: &dyn Device, arithmetic: Arithmetic) -> Result<(), Failure> {
        match self {
            Check::Op(case) => case.check(device, arithmetic.tolerance(case)),
            Check::Fusion(case) => case.check_fusion(device),
            Check::Guard(heads, format) => guard::check(device, *heads, *format),
            Check::Flow(flow) => flow.check(device),
            Check::SelfTest(format) => {
                self_test::check(device, *format).map_err(|cause| Failure::Rule(cause.to_string()))
            }
        }
    }

    /// Runs the check, for a report.
    pub fn result(&self, device: &dyn Device, arithmetic: Arithmetic) -> OpResult {
        OpResult { name: self.name(), failure: self.run(device, arithmetic).err().map(|failure| failure.to_string()) }
    }
}
