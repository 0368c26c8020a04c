//! Files that are dropped on the window: a model to load, or images for the next message.

use std::{path::Path, sync::Arc};

use super::State;
use crate::{attachment::Attachment, models::is_model, task::Task};

/// As many as an engine takes in one request.
const MOST_IMAGES: usize = 32;
const IMAGE_EXTENSIONS: [&str; 10] = ["png", "jpg", "jpeg", "webp", "gif", "bmp", "heic", "avif", "tiff", "svg"];
const UNUSABLE: &str = "That image cannot be used";

impl State {
    /// Returns whether it looks like either. An image of a kind that is not read is refused as an image.
    pub fn take_dropped(&mut self, path: &Path) -> bool {
        if !path.extension().is_some_and(|own| IMAGE_EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known))) {
            return self.choose_dropped(path);
        }
        if self.attached.len() + self.attaching.len() >= MOST_IMAGES {
            self.report(UNUSABLE, format!("a message may have at most {MOST_IMAGES}"));
        } else {
            let path = path.to_owned();
            self.attaching.push_back(Task::start(&self.wake, move || Attachment::read(&path)));
        }
        true
    }

    /// Whether the images that were dropped are ready, and the model is not known to read none.
    pub fn can_send_images(&self) -> bool {
        self.attaching.is_empty() && (self.attached.is_empty() || !self.is_blind())
    }

    pub fn is_blind(&self) -> bool {
        !self.preferences.use_remote && self.models.engine().is_some_and(|engine| engine.info().max_images == 0)
    }

    fn choose_dropped(&mut self, path: &Path) -> bool {
        if is_model(path) {
            self.choose(&path.display().to_string());
            return true;
        }
        self.report("That is not a model or an image", format!("{} has no config.json with it", path.display()));
        false
    }

    /// They keep the order that they were dropped in.
    pub(super) fn poll_dropped(&mut self) {
        while let Some(read) = self.attaching.front().and_then(Task::poll) {
            self.attaching.pop_front();
            let attachment = self.check(UNUSABLE, read);
            self.attached.extend(attachment.map(Arc::new));
        }
    }
}
