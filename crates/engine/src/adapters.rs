//! LoRA adapters: the room for them, and engines that answer through one.

use std::{path::Path, sync::Arc};

use lockstep_core::adapter::Room;

use crate::{Engine, EngineInfo, Error, source};

pub(crate) const DEFAULT_RANK: usize = 64;
const MOST_RANK: usize = 512;
const MOST_SLOTS: usize = 256;

pub(crate) fn check(Room { slots, rank }: Room) -> Result<(), Error> {
    if slots > MOST_SLOTS {
        return Err(Error::settings(format!("--max-loras is {slots}, and the limit is {MOST_SLOTS}")));
    }
    if !(1..=MOST_RANK).contains(&rank) {
        return Err(Error::settings(format!("--max-lora-rank is {rank}, and must be from 1 to {MOST_RANK}")));
    }
    Ok(())
}

impl Engine {
    /// The same model with a LoRA adapter, in place of any that this has. `adapter` is a folder that PEFT saved, or a
    /// Hugging Face id. The engine needs [room](crate::EngineBuilder::max_loras) for adapters.
    ///
    /// The two engines share everything else, and their requests share steps. Nothing pauses while the adapter is read,
    /// and it is freed with the last clone of the result and the last reply that began with it.
    pub fn with_adapter(&self, adapter: impl AsRef<Path>) -> Result<Engine, Error> {
        let (name, adaptable) = (adapter.as_ref(), &self.preparer.adaptable);
        if adaptable.room.slots == 0 {
            return Err(Error::settings("the engine has no room for adapters; load it with --max-loras"));
        }
        let adapter = adaptable.targets.adapter(&source::adapter(name)?, adaptable.room.rank).map_err(Error::model)?;
        let digest = blake3::Hash::from(*adapter.digest()).to_hex();
        let info = EngineInfo {
            adapter: Some(name.display().to_string()),
            fingerprint: adaptable.fingerprint.as_ref().map(|model| format!("{model}_{}", &digest[..32])),
            ..EngineInfo::clone(&self.info)
        };
        Ok(Engine { info: Arc::new(info), adapter: Some(Arc::new(adapter)), ..self.clone() })
    }
}

/// What reading an adapter needs of the model.
pub(crate) struct Adaptable {
    pub targets: lockstep_models::Targets,
    pub room: Room,
    /// With no adapter.
    pub fingerprint: Option<String>,
}
