//! The models that a newcomer is offered, and whether a model fits.

use lockstep::DeviceInfo;

use super::elsewhere::shard_stem;

pub struct Offer {
    pub id: &'static str,
    pub name: &'static str,
    pub about: &'static str,
    pub bytes: u64,
}

/// Smallest first. None needs an account.
pub const CATALOG: [Offer; 3] = [
    Offer {
        id: "HuggingFaceTB/SmolLM2-135M-Instruct",
        name: "SmolLM2 135M",
        about: "The quickest to try. Its answers are often wrong.",
        bytes: 271_200_000,
    },
    Offer {
        id: "HuggingFaceTB/SmolLM2-360M-Instruct",
        name: "SmolLM2 360M",
        about: "Fast on any computer. Good for short questions and rewriting.",
        bytes: 725_800_000,
    },
    Offer {
        id: "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        name: "SmolLM2 1.7B",
        about: "The best answers of these. Slow without a graphics card.",
        bytes: 3_424_900_000,
    },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Fits,
    /// The weights fit, with little room for a long chat.
    Tight,
    TooLarge,
    Unknown,
}

impl Fit {
    /// Weights take in memory what they take on disk. A long chat takes about half as much again.
    pub fn of(bytes: u64, device: Option<&DeviceInfo>) -> Fit {
        match device.and_then(|device| device.memory) {
            Some(memory) if memory >= bytes + bytes / 2 + (256 << 20) => Fit::Fits,
            Some(memory) if memory >= bytes + bytes / 10 => Fit::Tight,
            Some(_) => Fit::TooLarge,
            None => Fit::Unknown,
        }
    }
}

/// The largest that fits and will not feel slow.
pub fn recommended(device: Option<&DeviceInfo>) -> &'static Offer {
    let on_gpu = device.is_some_and(|info| info.device != lockstep::Device::Cpu && !info.software);
    let suits = |(index, offer): &(usize, &Offer)| match Fit::of(offer.bytes, device) {
        Fit::Fits => on_gpu || *index < 2,
        Fit::Unknown => *index < 2,
        Fit::Tight | Fit::TooLarge => false,
    };
    CATALOG.iter().enumerate().rfind(suits).map_or(&CATALOG[0], |(_, offer)| offer)
}

/// Short enough for a button.
pub fn display_name(model: &str) -> &str {
    let is_separator = ['/', '\\'];
    let last = model.rsplit(is_separator).find(|part| !part.is_empty()).unwrap_or(model);
    match (CATALOG.iter().find(|offer| offer.id == model), model.rmatch_indices(is_separator).nth(1)) {
        (Some(offer), _) => offer.name,
        // Ollama's path ends in a name and then a tag.
        (_, Some((at, _))) if model.rsplit(is_separator).nth(4) == Some("manifests") => &model[at + 1..],
        _ => shard_stem(last).or(last.strip_suffix(".gguf")).unwrap_or(last),
    }
}
