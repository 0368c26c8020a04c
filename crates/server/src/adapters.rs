//! vLLM's routes that load and unload adapters. They read only from the folder that the operator named.

use std::{path::PathBuf, sync::Arc};

use axum::{body::Body, extract::State};

use crate::{
    Model,
    failure::{Failure, Kind},
    served::Served,
};

/// Each is held in host memory.
const MOST_ADAPTERS: usize = 256;
const MAX_NAME_BYTES: usize = 256;

pub(crate) async fn load(State(served): State<Arc<Served>>, body: Body) -> Result<String, Failure> {
    let (folder, shared) = (folder(&served)?, served.clone());
    let answer = served.intake.work(body, move |body| {
        let (name, path): (String, String) = (body.require("lora_name")?, body.require("lora_path")?);
        if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(Failure::invalid(
                "lora_name",
                format!("lora_name must be from 1 to {MAX_NAME_BYTES} bytes of text"),
            ));
        }
        // One answer for both, so that it tells nothing of what lies outside.
        let within =
            |found: &PathBuf| found.is_dir() && folder.canonicalize().is_ok_and(|folder| found.starts_with(folder));
        let outside = || {
            Failure::invalid("lora_path", format!("lora_path {path:?} is not a folder inside the server's --lora-dir, which a relative path starts from"))
        };
        let found = folder.join(&path).canonicalize().ok().filter(within).ok_or_else(outside)?;
        let engine =
            shared.find("")?.engine.with_adapter(found).map_err(|cause| Failure::invalid("lora_path", cause))?;

        let replaces = body.flag("load_inplace")?;
        shared.change(|models| {
            let adapter = Model { engine, name: name.clone(), aliases: Vec::new() };
            let count = models.iter().filter(|model| model.is_adapter()).count();
            let refuse = |fault: String| Err(Failure::invalid("lora_name", fault));
            match models.iter_mut().find(|model| model.names().any(|known| known == name)) {
                Some(old) if !old.is_adapter() => {
                    return refuse(format!("{name:?} is the name of a model; choose another"));
                }
                Some(_) if !replaces => {
                    return refuse(format!("{name:?} is loaded already; unload it, or set load_inplace"));
                }
                None if count >= MOST_ADAPTERS => {
                    return refuse(format!("{MOST_ADAPTERS} adapters are loaded already; unload one"));
                }
                Some(old) => *old = adapter,
                None => models.push(adapter),
            }
            Ok(())
        })?;
        tracing::info!(adapter = name, "loaded");
        Ok(format!("Success: LoRA adapter '{name}' added successfully."))
    });
    answer.await
}

pub(crate) async fn unload(State(served): State<Arc<Served>>, body: Body) -> Result<String, Failure> {
    let (_, shared) = (folder(&served)?, served.clone());
    let answer = served.intake.work(body, move |body| {
        let name: String = body.require("lora_name")?;
        shared.change(|models| {
            let index = models.iter().position(|model| model.is_adapter() && model.name == name);
            let unknown = || Failure::new(Kind::UnknownModel, format!("no adapter {name:?} is loaded")).at("lora_name");
            index.map(|index| drop(models.remove(index))).ok_or_else(unknown)
        })?;
        tracing::info!(adapter = name, "unloaded");
        Ok(format!("Success: LoRA adapter '{name}' removed successfully."))
    });
    answer.await
}

fn folder(served: &Served) -> Result<PathBuf, Failure> {
    let off = "adapters cannot be loaded or unloaded at run time unless the server is started with --lora-dir";
    served.adapter_folder.clone().ok_or_else(|| Failure::new(Kind::UnknownRoute, off))
}
