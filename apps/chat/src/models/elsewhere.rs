//! GGUF models that LM Studio and Ollama have downloaded. They are read where they lie, and never changed.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

/// Both apps nest a model three folders deep at most.
const DEEPEST: usize = 4;
const MOST_MANIFEST_BYTES: u64 = 1 << 20;
const OLLAMA_WEIGHTS: &str = "application/vnd.ollama.image.model";

pub struct Found {
    /// A GGUF file, or Ollama's manifest of one, which unlike the file has a name.
    pub path: String,
    pub app: &'static str,
    pub bytes: u64,
}

/// Those that Lockstep can run.
pub fn find() -> Vec<Found> {
    let home = env::home_dir().unwrap_or_default();
    let ollama = env::var_os("OLLAMA_MODELS").map(PathBuf::from).unwrap_or_else(|| home.join(".ollama/models"));
    let service = cfg!(target_os = "linux").then(|| PathBuf::from("/usr/share/ollama/.ollama/models"));
    find_in(&lm_studio_folders(&home), &Vec::from_iter([ollama].into_iter().chain(service)))
}

pub fn find_in(lm_studio: &[PathBuf], ollama: &[PathBuf]) -> Vec<Found> {
    let downloaded = lm_studio.iter().flat_map(|folder| files(folder, DEEPEST)).filter(|path| is_gguf(path));
    let manifests = ollama.iter().flat_map(|folder| files(&folder.join("manifests"), DEEPEST));
    let mut found = Vec::<Found>::new();
    for (path, app) in downloaded.map(|path| (path, "LM Studio")).chain(manifests.map(|path| (path, "Ollama"))) {
        let (file, path) = (weights(&path), path.display().to_string());
        let Ok(bytes) = lockstep::check_model(&file).map(|()| fs::metadata(&file).map_or(0, |data| data.len())) else {
            continue;
        };
        // Shards are in order, so a later one follows its first.
        match found
            .last_mut()
            .filter(|first| shard_stem(&path).is_some() && shard_stem(&first.path) == shard_stem(&path))
        {
            Some(first) => first.bytes += bytes,
            None => found.push(Found { path, app, bytes }),
        }
    }
    found
}

/// What to load for `model`: itself, unless it is one of Ollama's manifests.
pub fn weights(model: &Path) -> PathBuf {
    let blob = || {
        let store = model.ancestors().find(|folder| folder.ends_with("manifests"))?.parent()?;
        let manifest = read_json(model)?;
        let layer = manifest["layers"].as_array()?.iter().find(|layer| layer["mediaType"] == OLLAMA_WEIGHTS)?;
        let hash = layer["digest"].as_str()?.strip_prefix("sha256:")?;
        hash.bytes().all(|digit| digit.is_ascii_hexdigit()).then(|| store.join("blobs").join(format!("sha256-{hash}")))
    };
    blob().unwrap_or_else(|| model.into())
}

pub fn is_gguf(path: &Path) -> bool {
    path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("gguf"))
}

/// What comes before `-00001-of-00003.gguf`.
pub fn shard_stem(path: &str) -> Option<&str> {
    let (stem, number) = path.strip_suffix(".gguf")?.rsplit_once("-of-")?.0.rsplit_once('-')?;
    number.parse::<u32>().ok().map(|_| stem)
}

/// The usual two, and the one that the user has chosen there.
fn lm_studio_folders(home: &Path) -> Vec<PathBuf> {
    let settings = read_json(&home.join(".lmstudio/settings.json")).unwrap_or_default();
    let mut folders = vec![home.join(".lmstudio/models"), home.join(".cache/lm-studio/models")];
    folders.extend(settings["downloadsFolder"].as_str().map(PathBuf::from).filter(|chosen| !folders.contains(chosen)));
    folders
}

fn read_json(path: &Path) -> Option<Value> {
    fs::metadata(path).ok().filter(|data| data.is_file() && data.len() <= MOST_MANIFEST_BYTES)?;
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// In order of their paths.
fn files(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() && depth > 1 { files(&path, depth - 1) } else { vec![path] })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::models::catalog::display_name;

    #[test]
    fn both_apps_models_are_found_once_each_and_load() {
        let (home, fixtures) =
            (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/gguf"));
        let put = |path: &str, bytes: Vec<u8>| {
            fs::create_dir_all(home.path().join(path).parent().unwrap()).unwrap();
            fs::write(home.path().join(path), bytes).unwrap();
        };
        let fixture = |name: &str| fs::read(fixtures.join(name)).unwrap();
        let shards = ["llama3-00001-of-00002.gguf", "llama3-00002-of-00002.gguf"];
        for name in shards.into_iter().chain(["types.gguf"]) {
            put(&format!("chosen/maker/repo/{name}"), fixture(name));
        }
        put(".lmstudio/settings.json", json!({"downloadsFolder": home.path().join("chosen")}).to_string().into());
        put("ollama/blobs/sha256-0abc", fixture("mixed.gguf"));
        for (tag, digest) in [("1b", "sha256:0abc"), ("gone", "sha256:0abd"), ("astray", "sha256:0abc/../sha256-0abc")]
        {
            let manifest = json!({"layers": [{"mediaType": "other"}, {"mediaType": OLLAMA_WEIGHTS, "digest": digest}]});
            put(&format!("ollama/manifests/host/library/tiny/{tag}"), manifest.to_string().into());
        }

        let found = find_in(&lm_studio_folders(home.path()), &[home.path().join("ollama")]);
        let listed = Vec::from_iter(
            found.iter().map(|found| (display_name(&found.path).replace('\\', "/"), found.app, found.bytes as usize)),
        );
        let sizes = [shards.map(|name| fixture(name).len()).iter().sum(), fixture("mixed.gguf").len()];
        assert_eq!(listed, [("llama3".into(), "LM Studio", sizes[0]), ("tiny/1b".into(), "Ollama", sizes[1])]);
        for found in found {
            lockstep::Engine::builder(weights(found.path.as_ref())).device(lockstep::Device::Cpu).load().unwrap();
        }
    }
}
