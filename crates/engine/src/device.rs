//! Choosing a device. This is the only module that names the backends.

use std::{fmt, num::NonZeroUsize, str::FromStr};

use lockstep_core::Device as Backend;
use lockstep_cpu::Cpu;
use lockstep_wgpu::Gpu;

use crate::{Error, ErrorKind};

/// Where to run. It parses from, and prints as, `auto`, `cpu`, `wgpu` or `wgpu:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best real GPU, or else the CPU. It never takes a software GPU driver.
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// A GPU through Vulkan, Metal or DirectX 12, numbered as [`devices`] lists them, best first.
    Wgpu(usize),
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (backend, index) = text.split_once(':').map_or((text, None), |(backend, index)| (backend, Some(index)));
        let refuse = |message: String| Err(Error::new(ErrorKind::InvalidSettings, message));
        match (backend, index.map(str::parse)) {
            ("auto", None) => Ok(Device::Auto),
            ("cpu", None) => Ok(Device::Cpu),
            ("wgpu", None) => Ok(Device::Wgpu(0)),
            ("wgpu", Some(Ok(index))) => Ok(Device::Wgpu(index)),
            ("cuda", _) => refuse("this build has no CUDA backend; NVIDIA GPUs run with --device wgpu".into()),
            _ => refuse(format!("{text:?} is not a device; use auto, cpu, wgpu or wgpu:N")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Auto => f.pad("auto"),
            Device::Cpu => f.pad("cpu"),
            Device::Wgpu(index) => f.pad(&format!("wgpu:{index}")),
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
}

/// Every device on this machine, in the order that [`Device::Auto`] prefers them, with software drivers last.
pub fn devices() -> Vec<DeviceInfo> {
    candidates(None).into_iter().map(|(info, _)| info).collect()
}

type Candidate = (DeviceInfo, Box<dyn Backend>);

fn candidate(device: Device, software: bool, backend: impl Backend + 'static) -> Candidate {
    (DeviceInfo { device, name: backend.name(), software }, Box::new(backend))
}

fn cpu(threads: Option<NonZeroUsize>) -> Candidate {
    let cpu = Cpu::default();
    candidate(Device::Cpu, false, threads.map_or(cpu, |threads| cpu.with_threads(threads)))
}

fn candidates(threads: Option<NonZeroUsize>) -> Vec<Candidate> {
    let gpus = Gpu::all().into_iter().enumerate().map(|(index, gpu)| {
        candidate(Device::Wgpu(index), gpu.is_software(), gpu.with_host_memory(lockstep_cpu::free_memory()))
    });
    let mut all: Vec<_> = gpus.chain([cpu(threads)]).collect();
    all.sort_by_key(|(info, _)| info.software);
    all
}

/// An opened device, and why it was the one.
pub(crate) struct Chosen {
    pub info: DeviceInfo,
    pub backend: Box<dyn Backend>,
    pub reason: &'static str,
}

pub(crate) fn choose(wanted: Device, threads: Option<NonZeroUsize>) -> Result<Chosen, Error> {
    // Looking for GPUs loads their drivers, which someone who asked for the CPU may be avoiding.
    let mut all = if wanted == Device::Cpu { vec![cpu(threads)] } else { candidates(threads) };
    let Some(index) = all.iter().position(|(info, _)| wanted == Device::Auto || wanted == info.device) else {
        let present: Vec<String> = all.iter().map(|(info, _)| info.device.to_string()).collect();
        let present = present.join(", ");
        let message = format!("there is no device {wanted}; choose from {present}, or install the GPU's Vulkan driver");
        return Err(Error::new(ErrorKind::Device, message));
    };
    let (info, backend) = all.remove(index);
    let reason = match (wanted, info.device) {
        (Device::Auto, Device::Cpu) if all.is_empty() => "no GPU was found",
        (Device::Auto, Device::Cpu) => "the only GPU driver found runs in software",
        (Device::Auto, _) => "it is the best GPU found",
        _ => "it was asked for",
    };
    Ok(Chosen { info, backend, reason })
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
