//! Starting the command, and checkpoints to give it.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// What transformers answers for the tiny checkpoint.
pub fn reference(name: &str) -> Value {
    let answers: Value = serde_json::from_slice(&fs::read(fixture("llama.json")).unwrap()).unwrap();
    answers["cases"].as_array().unwrap().iter().find(|case| case["name"] == name).unwrap().clone()
}

pub fn copy_checkpoint(target: &Path) {
    for entry in fs::read_dir(fixture("llama")).unwrap().map(Result::unwrap) {
        fs::write(target.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
}

/// The tiny checkpoint after a change to its folder.
pub fn altered(change: impl FnOnce(&Path)) -> TempDir {
    let folder = TempDir::new().unwrap();
    copy_checkpoint(folder.path());
    change(folder.path());
    folder
}

/// The tiny checkpoint with some fields of a JSON file set.
pub fn configured(file: &str, fields: Value) -> TempDir {
    altered(|folder| {
        let mut config: Value = serde_json::from_slice(&fs::read(folder.join(file)).unwrap()).unwrap();
        config.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        fs::write(folder.join(file), config.to_string()).unwrap();
    })
}

/// The command, offline and with an empty cache. `words` are split at spaces.
pub fn lockstep(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockstep"));
    command.args(words.split_whitespace()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env("HF_HUB_OFFLINE", "1").env("HF_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-models"));
    command
        .env_remove("HF_HUB_CACHE")
        .env_remove("HUGGINGFACE_HUB_CACHE")
        .env_remove("LOCKSTEP_API_KEY")
        .env_remove("VLLM_API_KEY");
    command
}

pub fn on_cpu(subcommand: &str, model: impl AsRef<Path>, words: &str) -> Command {
    let mut command = lockstep(subcommand);
    command.arg(model.as_ref()).args(["--device", "cpu", "--threads", "1"]).args(words.split_whitespace());
    command
}

pub fn tiny(subcommand: &str, words: &str) -> Command {
    on_cpu(subcommand, fixture("llama"), words)
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ended { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    /// Checks for no output and one line of error that has `expected` in it. The stand-in adds a count of launches.
    #[track_caller]
    pub fn refused(self, expected: &str) -> Self {
        let lines: Vec<&str> = self
            .stderr
            .lines()
            .filter(|line| !line.starts_with("Running on") && !line.ends_with(" launches"))
            .collect();
        assert!(matches!(lines[..], [line] if line.starts_with("error: ") && line.contains(expected)), "{self:?}");
        assert!(matches!(self.code, Some(1..=4)) && self.stdout.is_empty(), "{self:?}");
        self
    }
}

pub trait Finish {
    fn fed(&mut self, input: &[u8]) -> Ended;

    fn finish(&mut self) -> Ended;
}

impl Finish for Command {
    fn fed(&mut self, input: &[u8]) -> Ended {
        let mut child = self.stdin(Stdio::piped()).spawn().unwrap();
        // The command may rightly end without reading it all.
        child.stdin.take().unwrap().write_all(input).ok();
        Ended::of(child)
    }

    fn finish(&mut self) -> Ended {
        Ended::of(self.spawn().unwrap())
    }
}
