//! Opening, finding, renaming, deleting and exporting chats.

use std::{
    fs,
    time::{Duration, Instant},
};

use super::State;
use crate::{
    chat::{Chat, ChatId, Ending, MessageId, title_of},
    export::Export,
    task::Task,
};

const QUICKEST_CANCEL: Duration = Duration::from_millis(300);
const UNLISTED: &str = "Your chats could not be listed";
const UNSAVED: &str = "The change could not be saved";

impl State {
    /// A search reads every message, so it runs on another thread, one at a time.
    pub fn relist(&mut self) {
        if self.search.trim().is_empty() {
            self.searching = None;
            self.listed = self.check(UNLISTED, self.store.list("")).unwrap_or_default();
        } else if self.searching.is_none() {
            let (store, search) = (self.store.clone(), self.search.clone());
            self.searching = Some((search.clone(), Task::start(&self.wake, move || store.list(&search))));
        }
    }

    pub fn is_searching(&self) -> bool {
        self.searching.is_some()
    }

    pub(super) fn poll_search(&mut self) {
        let Some(found) = self.searching.as_ref().and_then(|(_, task)| task.poll()) else { return };
        self.listed = self.check(UNLISTED, found).unwrap_or_default();
        if self.searching.take().is_some_and(|(search, _)| search != self.search) {
            self.relist();
        }
    }

    pub fn new_chat(&mut self) {
        self.chat = Chat::default();
    }

    pub fn open(&mut self, id: ChatId) {
        if let Some(chat) = self.check("The chat could not be opened", self.store.load(id)) {
            self.chat = chat;
            self.poll_replies();
        }
    }

    /// Shows the branch that has this message.
    pub fn reveal(&mut self, id: MessageId) {
        if self.chat.branch().all(|message| message.id != id) {
            self.chat.reveal(id);
            self.save_chat();
        }
    }

    /// After a change to the open chat's settings or context.
    pub fn save_chat(&mut self) {
        self.check(UNSAVED, self.store.save(&self.chat));
    }

    pub fn rename(&mut self, id: ChatId, title: &str) {
        let title = title_of(title);
        if !title.is_empty() && self.check(UNSAVED, self.store.rename(id, &title)).is_some() {
            if self.chat.id == Some(id) {
                self.chat.title = title;
            }
            self.relist();
        }
    }

    pub fn delete(&mut self, id: ChatId, title: String) {
        if self.check(UNSAVED, self.store.set_deleted(id, true)).is_some() {
            self.live.values_mut().filter(|live| live.chat == id).for_each(|live| live.end(Ending::Stopped));
            self.deleted.push((id, title));
            if self.chat.id == Some(id) {
                self.new_chat();
            }
            self.relist();
        }
    }

    pub fn undo_delete(&mut self) {
        let Some(&(id, _)) = self.deleted.last() else { return };
        if self.check(UNSAVED, self.store.set_deleted(id, false)).is_some() {
            self.deleted.pop();
            self.open(id);
            self.relist();
        }
    }

    /// Makes the latest deletion final.
    pub fn forget_deleted(&mut self) {
        if let Some((id, _)) = self.deleted.pop() {
            self.check("A deleted chat could not be erased", self.store.purge(Some(id)));
        }
    }

    pub fn exported(&mut self, id: ChatId, export: Export) -> Option<(String, String)> {
        let chat = self.check("The chat could not be read", self.store.load(id))?;
        Some((export.file_name(&chat.title), export.render(&chat)))
    }

    /// Asks where to save it.
    pub fn export(&mut self, id: ChatId, export: Export) {
        let Some((name, contents)) = self.exported(id, export) else { return };
        self.exports.push(Task::start(&self.wake, move || {
            let asked = Instant::now();
            match rfd::FileDialog::new().set_file_name(name).save_file() {
                Some(path) => fs::write(&path, contents).map_err(|cause| format!("{}: {cause}", path.display())),
                // A dialog that is missing looks like one that was cancelled, only sooner than anybody could.
                None if asked.elapsed() < QUICKEST_CANCEL => {
                    Err("there is no file dialog; install a desktop portal, or zenity".into())
                }
                None => Ok(()),
            }
        }));
    }
}
