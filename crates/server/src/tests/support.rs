//! Servers, checkpoints and transformers' answers.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{LazyLock, mpsc},
    thread,
    time::{Duration, Instant},
};

use lockstep::{Device, Engine, EngineBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::client::{Answer, Connection};
use crate::{Error, Model, Server, Settings};

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The server for tests that need no settings of their own.
pub static TINY: LazyLock<Running> = LazyLock::new(|| Running::named(load(&fixture("llama")), "tiny"));

pub struct Running {
    pub address: SocketAddr,
    pub engine: Engine,
    _stop: oneshot::Sender<()>,
}

impl Running {
    pub fn new(engine: Engine, settings: Settings) -> Self {
        Running::of(vec![Model { name: engine.info().model.clone(), engine, aliases: Vec::new() }], settings)
    }

    pub fn named(engine: Engine, name: &str) -> Self {
        Running::of(vec![Model { engine, name: name.into(), aliases: Vec::new() }], Settings::default())
    }

    pub fn of(models: Vec<Model>, settings: Settings) -> Self {
        let (running, ready) = Running::loading(models[0].engine.clone(), settings, || models);
        ready.recv().unwrap();
        running
    }

    /// The receiver hears when it is ready.
    pub fn loading(
        engine: Engine,
        settings: Settings,
        load: impl FnOnce() -> Vec<Model> + Send + 'static,
    ) -> (Self, mpsc::Receiver<()>) {
        let server = Server::bind(Settings { port: 0, ..settings }).unwrap();
        let ((stop, stopped), (announce, ready)) = (oneshot::channel(), mpsc::channel());
        let running = Running { address: server.address(), engine, _stop: stop };
        thread::spawn(move || {
            server.run_until::<Error>(
                || Ok(load()),
                || announce.send(()).unwrap(),
                async |_drain| stopped.await.or(Ok(())),
            )
        });
        (running, ready)
    }

    pub fn call(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        Connection::open(self.address, line, headers, body.len()).write(body).answer()
    }

    pub fn send(&self, path: &str, body: &Value) -> Connection {
        let (body, headers) = (body.to_string(), [("content-type", "application/json")]);
        Connection::open(self.address, &format!("POST {path}"), &headers, body.len()).write(body.as_bytes())
    }

    /// Posts the route's usual request, with these fields changed.
    pub fn ask(&self, path: &str, changes: Value) -> Answer {
        self.send(path, &with(usual(path), changes)).answer()
    }
}

/// A short greedy request for the route's [`case`].
pub fn usual(path: &str) -> Value {
    let prompt = if path == CHAT { "messages" } else { "prompt" };
    json!({prompt: case(path)[prompt], "temperature": 0, "max_tokens": 32})
}

/// Transformers' answer to the route's usual request.
pub fn case(path: &str) -> &'static Value {
    static ANSWERS: LazyLock<Value> = LazyLock::new(|| read_json(&fixture("llama.json")));
    let name = if path == CHAT { "chat" } else { "raw" };
    list(&ANSWERS["cases"]).iter().find(|case| case["name"] == name).unwrap()
}

pub fn with(mut body: Value, changes: Value) -> Value {
    body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    body
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The text of a reply or a chunk of either route.
pub fn text(reply: &Value) -> &str {
    let choice = &reply["choices"][0];
    let places = [&choice["text"], &choice["message"]["content"], &choice["delta"]["content"]];
    places.into_iter().find_map(Value::as_str).unwrap_or("")
}

/// Log-probabilities agree with transformers' to within the engine's promise, and nulls are in the same places.
#[track_caller]
pub fn assert_close(ours: &[Value], theirs: &[Value]) {
    assert!(ours.iter().map(Value::is_null).eq(theirs.iter().map(Value::is_null)), "{ours:?} against {theirs:?}");
    let errors = ours.iter().zip(theirs).filter_map(|(a, b)| Some((a.as_f64()? - b.as_f64()?).abs()));
    assert!(errors.sum::<f64>() <= 0.01 * ours.len() as f64, "{ours:?} against {theirs:?}");
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the awaited state never came");
        thread::sleep(Duration::from_millis(2));
    }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

pub fn builder(folder: &Path) -> EngineBuilder {
    Engine::builder(folder).device(Device::Cpu).threads(1)
}

pub fn load(folder: &Path) -> Engine {
    builder(folder).max_num_seqs(8).load().unwrap()
}

/// A copy of the tiny checkpoint, with these fields of its config changed.
pub fn altered(changes: Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    for file in fs::read_dir(fixture("llama")).unwrap().map(Result::unwrap) {
        fs::write(folder.path().join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    let config = folder.path().join("config.json");
    fs::write(&config, with(read_json(&config), changes).to_string()).unwrap();
    folder
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}
