//! The table of backends. This is the only module that names the GPU ones, and a new one joins with a line here.

use lockstep_core::Device;
use lockstep_cpu::Cpu;
use lockstep_cuda::Cuda;
use lockstep_wgpu::Gpu;
use serde::Serialize;

use crate::{Arithmetic, Error};

const BACKENDS: &[Backend] = &[
    Backend::new("cpu", Arithmetic::Reference, || vec![usable(Cpu::default())]),
    Backend::new("wgpu", Arithmetic::Rounded, || Gpu::all().into_iter().map(usable).collect()),
    Backend::new("cuda", Arithmetic::MatrixUnits, || each(Cuda::all())),
];

/// A device, or what keeps it from being used.
type Opened = Result<Box<dyn Device>, String>;

struct Backend {
    name: &'static str,
    arithmetic: Arithmetic,
    /// In the order that `--device` numbers them.
    open: fn() -> Vec<Opened>,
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

/// Every device of every backend.
pub fn all() -> (Vec<Target>, Vec<Unusable>) {
    let (mut targets, mut unusable) = (Vec::new(), Vec::new());
    for found in BACKENDS.iter().flat_map(Backend::devices) {
        match found {
            Ok(target) => targets.push(target),
            Err(absent) => unusable.push(absent),
        }
    }
    (targets, unusable)
}

/// The device with a name such as `cpu`, `wgpu` or `cuda:1`. No other backend's driver is loaded.
pub fn named(name: &str) -> Result<Target, Error> {
    let (family, index) = name.split_once(':').unwrap_or((name, "0"));
    let (Some(backend), Ok(index)) = (BACKENDS.iter().find(|backend| backend.name == family), index.parse()) else {
        let known: Vec<_> = BACKENDS.iter().map(|backend| backend.name).collect();
        return Err(Error::UnknownDevice { name: name.into(), known: known.join(", ") + ", each with an optional :N" });
    };
    let absent = |reason| Error::AbsentDevice { name: name.into(), reason };
    match backend.devices().nth(index) {
        Some(found) => found.map_err(|unusable| absent(unusable.reason)),
        None => Err(absent("`lockstep devices` lists those that there are".into())),
    }
}

impl Backend {
    const fn new(name: &'static str, arithmetic: Arithmetic, open: fn() -> Vec<Opened>) -> Self {
        Backend { name, arithmetic, open }
    }

    fn devices(&self) -> impl Iterator<Item = Result<Target, Unusable>> {
        let mut opened = (self.open)();
        if opened.is_empty() {
            opened.push(Err("none was found; install the GPU's driver".into()));
        }
        opened.into_iter().enumerate().map(|(index, opened)| {
            let id = if self.name == "cpu" { self.name.into() } else { format!("{}:{index}", self.name) };
            match opened {
                Ok(device) => Ok(Target { id, device, arithmetic: self.arithmetic }),
                Err(reason) => Err(Unusable { device: id, reason }),
            }
        })
    }
}

fn usable(device: impl Device + 'static) -> Opened {
    Ok(Box::new(device))
}

/// For a backend that can fail as a whole, and device by device.
fn each<D: Device + 'static, E: ToString>(all: Result<Vec<Result<D, E>>, E>) -> Vec<Opened> {
    let all = all.unwrap_or_else(|missing| vec![Err(missing)]);
    all.into_iter().map(|one| one.map_err(|missing| missing.to_string()).and_then(usable)).collect()
}
