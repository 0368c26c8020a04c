//! Images, from a drop on the window to the file and back.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use eframe::egui::DroppedFile;
use rusqlite::Connection;
use tempfile::TempDir;

use super::support::*;
use crate::{chat::Ending, export::Export};

#[derive(Debug)]
struct Dropped(PathBuf);

impl DroppedFile for Dropped {
    fn path(&self) -> &Path {
        &self.0
    }

    fn bytes(&self) -> Result<Vec<u8>, String> {
        std::fs::read(&self.0).map_err(|cause| cause.to_string())
    }
}

fn drop_on(window: &mut Window, path: PathBuf) {
    window.input_mut().dropped_files.push(Arc::new(Dropped(path)));
    window.step();
}

#[test]
fn a_dropped_image_is_seen_kept_exported_and_erased_in_a_file_from_before_images() {
    let data = TempDir::new().unwrap();
    let file = Connection::open(data.path().join("chats.sqlite")).unwrap();
    file.execute_batch(include_str!("version-1.sql")).unwrap();
    let mut window = Window::open(data.path(), Some(&fixture("encoders/idefics3")));
    ["wide.png", "square.webp"].into_iter().for_each(|name| drop_on(&mut window, fixture("images").join(name)));
    window.until(|state| state.attached.len() == 2);
    window.click("Remove square.webp");
    window.ask("What is it?");
    // As many as transformers makes of this turn.
    assert_eq!((window.record().prompt_tokens, window.app().attached.len()), (82, 0));
    drop(window);

    let mut window = Window::open(data.path(), None);
    window.click("What is it?");
    let id = window.app().chat.id.unwrap();
    assert!(
        window.shows("wide.png")
            && window.app().exported(id, Export::Markdown).unwrap().1.contains("](data:image/png;base64,iVBOR")
    );
    window.app().delete(id, String::new());
    window.app().forget_deleted();
    assert_eq!(file.query_row("SELECT count(*) FROM images", [], |row| row.get(0)), Ok(0));
}

#[test]
fn a_damaged_image_and_a_model_that_reads_none_are_explained_and_nothing_is_lost() {
    let (mut window, data) = tiny();
    let damaged = data.path().join("cut.png");
    std::fs::write(&damaged, &std::fs::read(fixture("images/wide.png")).unwrap()[..200]).unwrap();
    [damaged, fixture("images/wide.png")].into_iter().for_each(|path| drop_on(&mut window, path));
    window.until_shown("reads no images");
    window.send("Look");
    assert!(window.shows("cut.png: the image is damaged") && window.texts().is_empty());
    window.click("Remove wide.png");
    window.ask("Hello");
    assert!(!matches!(window.record().ending, Ending::Failed(_)));
}
