//! The table of backends. This is the only module that names the GPU ones, and a new one joins with a line here.

use lockstep_core::Device;
use lockstep_cpu::{Cpu, Isa, Reference};
use lockstep_cuda::Cuda;
use lockstep_wgpu::Gpu;
use serde::Serialize;

use crate::{Arithmetic, Error};

const BACKENDS: &[Backend] = &[
    Backend::new("cpu", Arithmetic::Exact, |_| vec![usable(Cpu::default())]),
    Backend::new("wgpu", Arithmetic::Rounded, |exact| {
        Gpu::all().into_iter().map(|gpu| usable(gpu.with_exact(exact))).collect()
    }),
    Backend::new("cuda", Arithmetic::MatrixUnits, |exact| each(Cuda::all(), |gpu| gpu.with_exact(exact))),
];

/// A device, or what keeps it from being used.
type Opened = Result<Box<dyn Device>, String>;

struct Backend {
    name: &'static str,
    /// Unless it is asked to be exact.
    arithmetic: Arithmetic,
    /// In the order that `--device` numbers them, and exact or not.
    open: fn(bool) -> Vec<Opened>,
}

/// A device to test.
pub struct Target {
    /// What selects it, such as `cuda:0`.
    pub id: String,
    /// The device.
    pub device: Box<dyn Device>,
    /// What decides its tolerances.
    pub arithmetic: Arithmetic,
}

/// A device that cannot be tested as things stand.
#[derive(Clone, Debug, Serialize)]
pub struct Unusable {
    /// What would select it.
    pub device: String,
    /// What is missing.
    pub reason: String,
}

/// Every device of every backend. If they are to be `exact`, the CPU's other instruction sets count too.
pub fn all(exact: bool) -> (Vec<Target>, Vec<Unusable>) {
    let (mut targets, mut unusable) = (Vec::new(), Vec::new());
    let others = instruction_sets().skip(1).filter(|_| exact).map(Ok);
    for found in
        BACKENDS[0].devices(exact).chain(others).chain(BACKENDS[1..].iter().flat_map(|backend| backend.devices(exact)))
    {
        match found {
            Ok(target) => targets.push(target),
            Err(absent) => unusable.push(absent),
        }
    }
    (targets, unusable)
}

/// The CPU under each instruction set that it has, fastest first, with names such as `cpu:avx512-vnni`.
fn instruction_sets() -> impl Iterator<Item = Target> {
    Isa::available().into_iter().map(|isa| {
        let name = isa.name().to_lowercase().replace('-', "").replace(" with ", "-").replace(' ', "-");
        Target {
            id: format!("cpu:{name}"),
            device: Box::new(Cpu::default().with_isa(isa)),
            arithmetic: Arithmetic::Exact,
        }
    })
}

/// The device with a name such as `cpu`, `cpu:avx2`, `cpu:reference`, `wgpu` or `cuda:1`. No other backend's driver is
/// loaded.
pub fn named(name: &str, exact: bool) -> Result<Target, Error> {
    let reference = Target { id: "cpu:reference".into(), device: Box::new(Reference), arithmetic: Arithmetic::Exact };
    let (found, others): (Vec<_>, Vec<_>) = instruction_sets().chain([reference]).partition(|target| target.id == name);
    if let Some(target) = found.into_iter().next() {
        return Ok(target);
    }
    let (family, index) = name.split_once(':').unwrap_or((name, "0"));
    let (Some(backend), Ok(index)) = (BACKENDS.iter().find(|backend| backend.name == family), index.parse()) else {
        let backends: Vec<_> = BACKENDS.iter().map(|backend| backend.name).collect();
        let others: Vec<_> = others.into_iter().map(|target| target.id).collect();
        let known = format!("{}, each with an optional :N, or {}", backends.join(", "), others.join(", "));
        return Err(Error::UnknownDevice { name: name.into(), known });
    };
    let absent = |reason| Error::AbsentDevice { name: name.into(), reason };
    match backend.devices(exact).nth(index) {
        Some(found) => found.map_err(|unusable| absent(unusable.reason)),
        None => Err(absent("`lockstep devices` lists those that there are".into())),
    }
}

impl Backend {
    const fn new(name: &'static str, arithmetic: Arithmetic, open: fn(bool) -> Vec<Opened>) -> Self {
        Backend { name, arithmetic, open }
    }

    fn devices(&self, exact: bool) -> impl Iterator<Item = Result<Target, Unusable>> {
        let (mut opened, arithmetic) = ((self.open)(exact), if exact { Arithmetic::Exact } else { self.arithmetic });
        if opened.is_empty() {
            opened.push(Err("none was found; install the GPU's driver".into()));
        }
        opened.into_iter().enumerate().map(move |(index, opened)| {
            let id = if self.name == "cpu" { self.name.into() } else { format!("{}:{index}", self.name) };
            match opened {
                Ok(device) => Ok(Target { id, device, arithmetic }),
                Err(reason) => Err(Unusable { device: id, reason }),
            }
        })
    }
}

fn usable(device: impl Device + 'static) -> Opened {
    Ok(Box::new(device))
}

/// For a backend that can fail as a whole, and device by device.
fn each<D: Device + 'static, E: ToString>(all: Result<Vec<Result<D, E>>, E>, set_up: impl Fn(D) -> D) -> Vec<Opened> {
    let all = all.unwrap_or_else(|missing| vec![Err(missing)]);
    all.into_iter().map(|one| one.map(&set_up).map_err(|missing| missing.to_string()).and_then(usable)).collect()
}
