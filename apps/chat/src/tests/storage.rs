//! What survives, and what is never touched.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
    thread,
    time::Duration,
};

use rusqlite::Connection;
use serde_json::Value;
use tempfile::TempDir;

use super::support::*;
use crate::{chat::Ending, export::Export};

#[test]
#[ignore = "the next test runs this as the process to kill"]
fn replying() {
    let Some(folder) = child_folder() else { return };
    let mut window = Window::open(&folder, Some(&folder));
    window.send("Go on");
    window.until(|state| state.chat.last().is_some_and(|last| last.reply.is_some() && last.text.len() > 200));
    println!("shown: {}", Value::from(window.texts().remove(1)));
    // From here on no frame is drawn, as when the window is hidden.
    thread::sleep(Duration::from_secs(600));
}

#[test]
fn a_kill_loses_at_most_the_last_second() {
    let folder = endless(1 << 19);
    let mut process = child("tests::storage::replying", folder.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
    let shown = lines.find_map(|line| serde_json::from_str::<String>(line.split_once("shown: ")?.1).ok());
    thread::sleep(Duration::from_secs(1));
    process.kill().and_then(|()| process.wait()).unwrap();

    let mut window = Window::open(folder.path(), None);
    window.click("Go on");
    assert!(window.texts()[1].starts_with(&shown.unwrap()));
    assert!(window.record().ending == Ending::Unfinished && window.shows("Interrupted"));
}

#[test]
fn a_damaged_newer_or_foreign_file_is_reported_and_left_as_it_is() {
    fn run(path: &std::path::Path, sql: &str) {
        Connection::open(path).unwrap().execute_batch(sql).unwrap();
    }
    type Spoil = fn(&std::path::Path);
    let cases: [(Spoil, _); 5] = [
        (|path| fs::write(path, "Not a database, but somebody's notes.".repeat(9)).unwrap(), "damaged"),
        (|path| fs::write(path, &fs::read(path).unwrap()[..6000]).unwrap(), "damaged"),
        (|path| fs::write(path, [&fs::read(path).unwrap()[..8192], &[7; 1 << 16]].concat()).unwrap(), "damaged"),
        (|path| run(path, "PRAGMA application_id = 5"), "other program"),
        (|path| run(path, "PRAGMA user_version = 99"), "newer version"),
    ];
    for (spoil, expected) in cases {
        let data = TempDir::new().unwrap();
        let path = data.path().join("chats.sqlite");
        drop(store(data.path()));
        spoil(&path);
        let bytes = fs::read(&path).unwrap();
        let mut window = Window::open(data.path(), Some(&fixture("llama")));
        window.ask("Still usable?");
        assert!(window.shows("not being saved") && window.shows(expected) && window.record().tokens > 0, "{expected}");
        assert_eq!(fs::read(&path).unwrap(), bytes);
        if expected != "newer version" {
            window.click("Set it aside and start again");
            window.ask("Saved now");
            assert_eq!(store(data.path()).list("").unwrap()[0].title, "Saved now");
            assert_eq!(fs::read(data.path().join("damaged-1.sqlite")).unwrap(), bytes);
        }
    }
}

/// A file of each version that has been released. None is ever edited.
const DUMPS: &[&str] = &[include_str!("version-1.sql")];

#[test]
fn each_version_of_the_file_opens_and_exports() {
    for dump in DUMPS {
        let data = TempDir::new().unwrap();
        Connection::open(data.path().join("chats.sqlite")).unwrap().execute_batch(dump).unwrap();
        let mut window = Window::open(data.path(), None);
        window.click("Sums / 東京");
        assert_eq!((window.record().settings.seed, window.app().preferences.port), (Some(7), 8123));
        let id = window.app().chat.id.unwrap();
        let markdown =
            "# Sums / 東京\n\n## System\n\nBe exact\n\n## You\n\n1 + 1?\n\n## owner/model\n\n> Add\n> them\n\nTwo\n";
        assert_eq!(window.app().exported(id, Export::Markdown).unwrap(), ("chat-Sums-東京.md".into(), markdown.into()));
        let file: Value = window.app().exported(id, Export::Json).unwrap().1.parse().unwrap();
        assert_eq!((&file["version"], file["branch"].to_string()), (&1.into(), "[1,2]".into()));
        assert_eq!(
            (&file["messages"][2]["text"], &file["messages"][2]["reply"]["ending"]["failed"]),
            (&"Thr".into(), &"unplugged".into())
        );
    }
}
