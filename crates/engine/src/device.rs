//! Choosing a device. This is the only module that names the backends.

use std::{fmt, num::NonZeroUsize, str::FromStr};

use lockstep_core::{Device as Backend, KvFormat, self_test};
use lockstep_cpu::Cpu;
use lockstep_cuda::{Cuda, Missing};
use lockstep_wgpu::Gpu;

use crate::{Error, ErrorKind};

/// Where to run. It parses from, and prints as, `auto`, `cpu`, `wgpu[:N]` or `cuda[:N]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// CUDA, or else the best real GPU through wgpu, or else the CPU. It never takes a software GPU driver.
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// A GPU through Vulkan, Metal or DirectX 12, numbered as [`devices`] lists them, best first.
    Wgpu(usize),
    /// An NVIDIA GPU through CUDA, numbered as its driver does.
    Cuda(usize),
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (backend, index) = text.split_once(':').map_or((text, None), |(backend, index)| (backend, Some(index)));

        match (backend, index.map(str::parse)) {
            ("auto", None) => Ok(Device::Auto),
            ("cpu", None) => Ok(Device::Cpu),
            ("wgpu", None) => Ok(Device::Wgpu(0)),
            ("wgpu", Some(Ok(index))) => Ok(Device::Wgpu(index)),
            ("cuda", None) => Ok(Device::Cuda(0)),
            ("cuda", Some(Ok(index))) => Ok(Device::Cuda(index)),
            _ => Err(Error::new(
                ErrorKind::InvalidSettings,
                format!("{text:?} is not a device; use auto, cpu, wgpu[:N] or cuda[:N]"),
            )),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Auto => f.pad("auto"),
            Device::Cpu => f.pad("cpu"),
            Device::Wgpu(index) => f.pad(&format!("wgpu:{index}")),
            Device::Cuda(index) => f.pad(&format!("cuda:{index}")),
        }
    }
}

/// A device on this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What selects it.
    pub device: Device,
    /// The hardware and its driver, for people to read.
    pub name: String,
    /// Whether it is a GPU driver that runs on the processor. Such a device is right but slow.
    pub software: bool,
    /// Bytes that a model and its cache could have when the device was listed. wgpu does not know a discrete GPU's.
    pub memory: Option<u64>,
}

/// A device that cannot be used as things stand.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnusableDevice {
    /// What would select it.
    pub device: Device,
    /// What is missing, and how to get it.
    pub reason: String,
}

/// What this machine has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Devices {
    /// In the order that [`Device::Auto`] prefers them, with software drivers last.
    pub usable: Vec<DeviceInfo>,
    /// Those that lack a driver or a library, or are too old.
    pub unusable: Vec<UnusableDevice>,
}

/// Looks for every device on this machine.
pub fn devices() -> Devices {
    let survey = Survey::of(Device::Auto, Settings::default(), true);
    let unusable =
        survey.unusable.into_iter().map(|(device, cause)| UnusableDevice { device, reason: cause.to_string() });
    Devices { usable: survey.usable.into_iter().map(|(info, _)| info).collect(), unusable: unusable.collect() }
}

/// The settings that belong to one backend or another.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    pub threads: Option<NonZeroUsize>,
    pub utilization: Option<f64>,
    /// If the device must be exact, the cache that it must be so with.
    pub exact: Option<KvFormat>,
}

#[derive(Default)]
struct Survey {
    usable: Vec<(DeviceInfo, Box<dyn Backend>)>,
    unusable: Vec<(Device, Missing)>,
}

impl Survey {
    /// Looking for a backend's GPUs loads its drivers. So unless the survey is to be `complete`, it looks only where
    /// `wanted` could be, and no further than it must.
    fn of(wanted: Device, settings: Settings, complete: bool) -> Self {
        let (mut survey, exact) = (Survey::default(), settings.exact.is_some());
        if matches!(wanted, Device::Auto | Device::Cuda(_)) {
            for (index, gpu) in Cuda::all().unwrap_or_else(|missing| vec![Err(missing)]).into_iter().enumerate() {
                match (gpu.map(|gpu| gpu.with_exact(exact)), settings.utilization) {
                    (Ok(gpu), Some(share)) => survey.add(Device::Cuda(index), false, gpu.with_utilization(share)),
                    (Ok(gpu), None) => survey.add(Device::Cuda(index), false, gpu),
                    (Err(missing), _) => survey.unusable.push((Device::Cuda(index), missing)),
                }
            }
        }
        if matches!(wanted, Device::Auto | Device::Wgpu(_)) && (complete || survey.usable.is_empty()) {
            for (index, gpu) in Gpu::all().into_iter().enumerate() {
                let gpu = gpu.with_host_memory(lockstep_cpu::free_memory()).with_exact(exact);
                survey.add(Device::Wgpu(index), gpu.is_software(), gpu);
            }
        }
        let cpu = Cpu::default();
        survey.add(Device::Cpu, false, settings.threads.map_or(cpu, |threads| cpu.with_threads(threads)));
        survey.usable.sort_by_key(|(info, _)| info.software);
        survey
    }

    fn add(&mut self, device: Device, software: bool, backend: impl Backend + 'static) {
        self.usable
            .push((DeviceInfo { device, name: backend.name(), software, memory: backend.memory() }, Box::new(backend)));
    }

    fn absent(&self, wanted: Device) -> Error {
        let cause = self.unusable.iter().find(|(device, _)| *device == wanted || self.usable.len() == 1);
        let message = match (cause, wanted) {
            (Some((_, missing)), _) => format!("there is no device {wanted}: {missing}"),
            (None, Device::Wgpu(0)) => format!("there is no device {wanted}; install the GPU's Vulkan driver"),
            (None, _) => format!("there is no device {wanted}; `lockstep devices` lists those that there are"),
        };
        Error::new(ErrorKind::Device, message)
    }

    /// Why `auto` took the first usable device.
    fn reason(&self) -> String {
        // With no driver there is most likely no NVIDIA GPU, and so nothing to explain.
        let cuda_fault = self.unusable.iter().find(|(_, missing)| !matches!(missing, Missing::Driver));
        match (self.usable[0].0.device, cuda_fault) {
            (Device::Cuda(_), _) => "it is the first CUDA GPU".into(),
            (_, Some((_, missing))) => format!("CUDA cannot be used: {missing}"),
            (Device::Cpu, None) if self.usable.len() == 1 => "no GPU was found".into(),
            (Device::Cpu, None) => "the only GPU driver found runs in software".into(),
            _ => "it is the best GPU found".into(),
        }
    }
}

/// An opened device, and why it was the one.
pub(crate) struct Chosen {
    pub info: DeviceInfo,
    pub backend: Box<dyn Backend>,
    pub reason: String,
}

pub(crate) fn choose(wanted: Device, settings: Settings) -> Result<Chosen, Error> {
    let mut survey = Survey::of(wanted, settings, settings.exact.is_some());
    let index = survey.usable.iter().position(|(info, _)| wanted == Device::Auto || wanted == info.device);
    let index = index.ok_or_else(|| survey.absent(wanted))?;
    let reason = if wanted == Device::Auto { survey.reason() } else { "it was asked for".into() };
    let mut refusals = Vec::new();
    for (info, backend) in survey.usable.drain(index..) {
        let Err(cause) = settings.exact.map_or(Ok(()), |cache| self_test::check(&*backend, cache)) else {
            return Ok(Chosen {
                info,
                backend,
                reason: if refusals.is_empty() { reason } else { refusals.join("; ") },
            });
        };
        refusals.push(format!("{} cannot be exact: {cause}", info.device));
        // Only software drivers come after the CPU.
        if wanted != Device::Auto || info.device == Device::Cpu {
            break;
        }
    }
    Err(Error::new(ErrorKind::Device, format!("{}; choose another --device", refusals.join("; "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_parse_back_from_their_names_and_nothing_else_parses() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let pieces = ["auto", "cpu", "wgpu", "cuda", ":", "0", "17", "-", " ", "é"];
            let text: String = (0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()).collect();
            match text.parse::<Device>() {
                Ok(device) => assert_eq!(device.to_string().parse::<Device>().unwrap(), device),
                Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidSettings),
            }
        }
        assert_eq!("wgpu:2".parse::<Device>().unwrap(), Device::Wgpu(2));
        assert!(["cpu:0", "wgpu:", "wgpu:-1", ""].iter().all(|text| text.parse::<Device>().is_err()));
    }
}
