//! Tests against a mock hub on loopback. None reads the environment or uses the network.

mod cached;
mod faults;
mod gguf;
mod mock;
mod parsers;
mod pulling;
mod settings;
mod untrusted;

use std::fs;
use std::ops::ControlFlow::{Break, Continue};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::files::{
    CONFIG, GENERATION_CONFIG, INDEX, MODULES, POOLING, SENTENCE_PIECE, TEMPLATE, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS,
};
use crate::{Error, Hub, Settings};
use mock::{COMMIT, Files, Mock, Reply};

const ID: &str = "owner/model";
const TOKEN: &str = "hf_notarealtoken";
const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];

fn safetensors(len: usize) -> Vec<u8> {
    let header = format!(r#"{{"__metadata__":{{"format":"pt"}},"w":{{"data_offsets":[0,{len}]}}}}"#);
    (header.len() as u64)
        .to_le_bytes()
        .into_iter()
        .chain(header.bytes())
        .chain((0..len).map(|i| (i % 251) as u8))
        .collect()
}

fn model() -> Files {
    let small = [CONFIG, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG, TEMPLATE];
    let mut files: Files = small.map(|name| (name.into(), format!(r#"{{"name":"{name}"}}"#).into())).into();
    files.insert(WEIGHTS.into(), safetensors(600_000));
    files
}

/// A model with every file that only some kinds of model have.
fn with_extras() -> Files {
    let names = [
        "preprocessor_config.json",
        "processor_config.json",
        "video_preprocessor_config.json",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
        POOLING,
    ];
    let mut files = model();
    files.remove(TOKENIZER);
    files.extend(names.into_iter().chain(SENTENCE_PIECE).map(|name| (name.into(), name.into())));
    files.insert(MODULES.into(), br#"[{"path": ""}, {"path": "1_Pooling"}]"#.into());
    files
}

fn sharded(names: [&str; 2]) -> Files {
    let mut files = model();
    files.remove(WEIGHTS);
    files.insert(INDEX.into(), serde_json::json!({"weight_map": {"a": names[0], "b": names[1]}}).to_string().into());
    files.extend([(SHARDS[0].into(), safetensors(1000)), (SHARDS[1].into(), safetensors(2000))]);
    files
}

/// A mock hub and an empty cache.
struct Rig {
    mock: Mock,
    settings: Settings,
    folder: tempfile::TempDir,
}

impl Rig {
    fn new(files: Files) -> Rig {
        let (mock, folder) = (Mock::start(files), tempfile::tempdir().unwrap());
        let settings = Settings { retry_pause: Duration::ZERO, ..Settings::new(folder.path().join("hub"), &mock.url) };
        Rig { mock, settings, folder }
    }

    fn hub(&self) -> Hub {
        Hub::new(self.settings.clone()).unwrap()
    }

    fn pull(&self) -> Result<PathBuf, Error> {
        self.pull_id(ID)
    }

    fn pull_id(&self, id: &str) -> Result<PathBuf, Error> {
        self.hub().pull(id, &mut |_| true, &mut |_| Continue(())).inspect_err(|error| {
            let text = format!("{error} {error:?}");
            assert!(!text.contains('\n') && !text.contains(TOKEN), "{text}");
        })
    }

    /// Pulls until `file` is first reported.
    fn cancel_at(&self, file: &str) {
        let result =
            self.hub().pull(ID, &mut |_| true, &mut |at| if at.file == file { Break(()) } else { Continue(()) });
        assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
    }

    /// Pulls and checks that the snapshot holds exactly `files`.
    fn assert_pulls(&self, files: &Files) {
        let snapshot = self.pull().unwrap();
        let found = files_in(&snapshot, "");
        assert!(&found == files, "{:?}", found.keys());
        assert_eq!(self.hub().cached(ID), Some(snapshot));
    }

    fn repo(&self, path: &str) -> PathBuf {
        self.settings.cache.join("models--owner--model").join(path)
    }

    fn weights_blob(&self) -> PathBuf {
        self.repo("blobs").join(mock::sha256(&model()[WEIGHTS]))
    }

    fn weights_partial(&self) -> PathBuf {
        self.weights_blob().with_extension("incomplete")
    }
}

fn files_in(folder: &Path, prefix: &str) -> Files {
    let read = |entry: fs::DirEntry| match format!("{prefix}{}", entry.file_name().display()) {
        name if entry.path().is_dir() => files_in(&entry.path(), &format!("{name}/")),
        name => [(name, fs::read(entry.path()).unwrap())].into(),
    };
    fs::read_dir(folder).unwrap().map(Result::unwrap).flat_map(read).collect()
}

fn put(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}
