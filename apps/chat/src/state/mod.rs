//! All that the app knows and does. The file has each change before the window shows it.

mod chats;
mod dropped;
mod replies;
mod share;

use std::{
    collections::{HashMap, VecDeque},
    fmt::Display,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use share::Share;

use crate::{
    attachment::Attachment,
    chat::{Chat, ChatId, MessageId},
    models::Models,
    preferences::Preferences,
    reply::Live,
    store::{self, Listed, OpenError, Store},
    task::{Task, Wake},
};

const FILE_NAME: &str = "chats.sqlite";

pub struct State {
    /// The one that is open.
    pub chat: Chat,
    /// Those that match `search`.
    pub listed: Vec<Listed>,
    pub search: String,
    /// The deletions that can be undone, latest last, with the chats' titles.
    pub deleted: Vec<(ChatId, String)>,
    /// For the next message, in whichever chat.
    pub attached: Vec<Arc<Attachment>>,
    pub live: HashMap<MessageId, Live>,
    pub models: Models,
    pub share: Share,
    /// The window may change these at will. They take effect, and are saved, in the next [`poll`](Self::poll).
    pub preferences: Preferences,
    /// Shown until the user dismisses them.
    pub problems: Vec<String>,
    pub path: PathBuf,
    /// Why the file is not in use, so that nothing is being saved.
    pub unopened: Option<OpenError>,
    pub wake: Wake,
    applied: Preferences,
    attaching: VecDeque<Task<Result<Attachment, String>>>,
    exports: Vec<Task<Result<(), String>>>,
    /// A search in progress, and what it is for.
    searching: Option<(String, Task<rusqlite::Result<Vec<Listed>>>)>,
    _presence: Option<File>,
    store: Store,
}

impl State {
    pub fn new(folder: Option<&Path>, model: Option<&str>, wake: Wake) -> Self {
        let path = folder.map_or_else(|| FILE_NAME.into(), |folder| folder.join(FILE_NAME));
        let homeless =
            || OpenError::Unreachable("this account has no data folder; start the app with --data-dir".into());
        let opened = folder.ok_or_else(homeless).and_then(|_| Store::open(&path));
        let store = opened.as_ref().map_or_else(|_| Store::in_memory(), Store::clone);
        let (presence, is_alone) = opened.is_ok().then(|| store::announce(&path)).flatten().unzip();
        let read = store.preferences();
        let preferences = read.as_ref().cloned().unwrap_or_default();
        let mut state = State {
            chat: Chat::default(),
            listed: Vec::new(),
            search: String::new(),
            deleted: Vec::new(),
            attached: Vec::new(),
            attaching: VecDeque::new(),
            live: HashMap::new(),
            models: Models::new(preferences.device.parse().unwrap_or_default(), preferences.exact, wake.clone()),
            share: Share::default(),
            applied: preferences.clone(),
            preferences,
            problems: Vec::new(),
            path,
            unopened: opened.err(),
            wake,
            exports: Vec::new(),
            searching: None,
            _presence: presence,
            store,
        };
        state.check("Your settings could not be read", read);
        // What a killed copy left. One that is running may yet undo its deletions.
        if is_alone == Some(true) {
            state.check("Deleted chats could not be erased", state.store.purge(None));
        }
        state.relist();
        match (model, state.preferences.model.clone()) {
            (Some(model), _) => state.choose(model),
            (None, Some(model)) if !state.preferences.use_remote => state.models.restore(&model),
            (None, model) => state.models.chosen = model,
        }
        state
    }

    /// Takes in what other threads have done, and what the window has changed.
    pub fn poll(&mut self) {
        for error in self.models.poll() {
            self.report("A model could not be listed, downloaded or deleted", error);
        }
        let mut exported = Vec::new();
        self.exports.retain(|task| task.poll().map(|outcome| exported.push(outcome)).is_none());
        exported.into_iter().for_each(|outcome| _ = self.check("The chat could not be exported", outcome));
        self.poll_search();
        self.poll_dropped();
        self.apply_preferences();
        self.share.follow(self.models.engine().filter(|_| self.preferences.share), self.preferences.port);
        self.poll_replies();
    }

    /// Chats with a local model from now on.
    pub fn choose(&mut self, model: &str) {
        self.release_engine();
        self.models.choose(model);
        (self.preferences.use_remote, self.applied.use_remote) = (false, false);
    }

    pub fn delete_model(&mut self, id: String) {
        if self.models.chosen.as_ref() == Some(&id) {
            self.release_engine();
        }
        self.models.delete(id);
    }

    /// Moves a damaged file out of the way, and starts a new one.
    pub fn start_afresh(&mut self) {
        let opened = store::set_aside(&self.path).map_err(|cause| cause.to_string());
        let opened = opened.and_then(|_| Store::open(&self.path).map_err(|cause| cause.to_string()));
        if let Some(store) = self.check("A new file could not be started", opened) {
            (self.store, self.unopened, self.chat) = (store, None, Chat::default());
            self.live.clear();
            self.deleted.clear();
            self.check("Your settings could not be saved", self.store.save_preferences(&self.preferences));
            self.relist();
        }
    }

    fn apply_preferences(&mut self) {
        // A model that does not load is not tried again at the next start.
        if self.models.engine().is_some() || self.models.chosen.is_none() {
            self.preferences.model.clone_from(&self.models.chosen);
        }
        if self.preferences == self.applied {
            return;
        }
        let before = std::mem::replace(&mut self.applied, self.preferences.clone());
        if before.device != self.preferences.device || before.exact != self.preferences.exact {
            self.release_engine();
            self.models.set_device(self.preferences.device.parse().unwrap_or_default(), self.preferences.exact);
        }
        if let Some(model) = self
            .models
            .chosen
            .clone()
            .filter(|_| before.use_remote && !self.preferences.use_remote && self.models.engine().is_none())
        {
            self.models.restore(&model);
        }
        self.check("Your settings could not be saved", self.store.save_preferences(&self.preferences));
    }

    /// So that its memory is free for the next.
    fn release_engine(&mut self) {
        self.share.follow(None, self.preferences.port);
        self.live
            .values_mut()
            .filter(|live| !live.is_waiting())
            .for_each(|live| live.end(crate::chat::Ending::Stopped));
    }

    fn check<T>(&mut self, what: &str, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|cause| self.report(what, cause)).ok()
    }

    fn report(&mut self, what: &str, cause: impl Display) {
        let problem = format!("{what}: {cause}");
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.live.clear();
        while !self.deleted.is_empty() {
            self.forget_deleted();
        }
    }
}
