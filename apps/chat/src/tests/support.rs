//! A window with no screen, and models for it.

use std::{
    env, fs,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use eframe::egui::{Key, Modifiers, accesskit::Role};
use egui_kittest::{
    Harness, Node,
    kittest::{NodeT, Queryable},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{App, chat::Record, state::State, store::Store};

/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);
const CHILD_FOLDER: &str = "LOCKSTEP_TEST_FOLDER";

pub struct Window(Harness<'static, App>);

impl Deref for Window {
    type Target = Harness<'static, App>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Window {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Window {
    pub fn open(data: &Path, model: Option<&Path>) -> Self {
        // Replies draw their seeds on this thread.
        fastrand::seed(1);
        let model = model.map(|path| path.to_str().unwrap());
        let builder = Harness::builder().with_size([1100.0, 1400.0]).allow_missing_glyphs().with_max_steps(50);
        let mut window = Window(builder.build_eframe(|creation| {
            let mut app = App::new(&creation.egui_ctx, Some(data), model);
            app.state.preferences.device = "cpu".into();
            app
        }));
        window.until(|state| state.models.devices.is_some());
        window
    }

    pub fn app(&mut self) -> &mut State {
        &mut self.0.state_mut().state
    }

    #[track_caller]
    pub fn until(&mut self, mut condition: impl FnMut(&State) -> bool) {
        self.wait(|window| condition(&window.state().state));
    }

    #[track_caller]
    pub fn until_shown(&mut self, text: &str) {
        self.wait(|window| window.shows(text));
    }

    #[track_caller]
    fn wait(&mut self, mut condition: impl FnMut(&Self) -> bool) {
        let start = Instant::now();
        while !condition(self) {
            assert!(start.elapsed() < PATIENCE, "the awaited state never came");
            thread::sleep(Duration::from_millis(5));
            self.step();
        }
        self.run_steps(3);
    }

    /// The last with this name.
    #[track_caller]
    pub fn control<'a>(&'a self, name: &'a str) -> Node<'a> {
        self.get_all_by_label(name).rfind(|node| node.accesskit_node().role() != Role::Label).unwrap()
    }

    #[track_caller]
    pub fn click(&mut self, name: &str) {
        self.control(name).click_accesskit();
        self.run_steps(3);
    }

    #[track_caller]
    pub fn fill(&mut self, name: &str, text: &str) {
        self.control(name).focus();
        self.run_steps(2);
        self.key_press_modifiers(Modifiers::COMMAND, Key::A);
        self.press(Key::Backspace);
        self.event(eframe::egui::Event::Text(text.into()));
        self.run_steps(2);
    }

    pub fn press(&mut self, key: Key) {
        self.key_press(key);
        self.run_steps(3);
    }

    pub fn send(&mut self, text: &str) {
        self.fill("Message", text);
        self.press(Key::Enter);
    }

    /// Sends a message and waits for a short reply.
    pub fn ask(&mut self, text: &str) {
        self.app().chat.settings.max_tokens.get_or_insert(12);
        self.send(text);
        self.settle();
    }

    pub fn settle(&mut self) {
        self.until(|state| state.live.is_empty());
    }

    pub fn shows(&self, text: &str) -> bool {
        self.query_all_by_label_contains(text).next().is_some()
    }

    pub fn texts(&mut self) -> Vec<String> {
        self.app().chat.branch().map(|message| message.text.clone()).collect()
    }

    pub fn record(&mut self) -> Record {
        self.app().chat.last().unwrap().reply.clone().unwrap()
    }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// A window on the tiny model, and its data folder.
pub fn tiny() -> (Window, TempDir) {
    let data = TempDir::new().unwrap();
    (Window::open(data.path(), Some(&fixture("llama"))), data)
}

/// The tiny model with this context, and with nothing else to end a reply.
pub fn endless(context: usize) -> TempDir {
    let folder = TempDir::new().unwrap();
    for file in fs::read_dir(fixture("llama")).unwrap().map(Result::unwrap) {
        let mut bytes = fs::read(file.path()).unwrap();
        if file.file_name().to_str().unwrap().ends_with("config.json") {
            let mut config: Value = serde_json::from_slice(&bytes).unwrap();
            config.as_object_mut().unwrap().retain(|key, _| !key.starts_with("eos_token"));
            config["max_position_embeddings"] = json!(context);
            bytes = config.to_string().into();
        }
        fs::write(folder.path().join(file.file_name()), bytes).unwrap();
    }
    folder
}

pub fn store(data: &Path) -> Store {
    Store::open(&data.join("chats.sqlite")).unwrap()
}

/// Runs an ignored test in a process of its own.
pub fn child(test: &str, folder: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--ignored", "--nocapture"]).env(CHILD_FOLDER, folder);
    command
}

/// In such a process, the folder that it was given.
pub fn child_folder() -> Option<PathBuf> {
    env::var_os(CHILD_FOLDER).map(PathBuf::from)
}
