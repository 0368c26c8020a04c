//! The first run, downloads, and loads that fail.

use std::fs;

use eframe::egui::Key;
use tempfile::TempDir;

use super::support::*;
use crate::models::{Status, catalog::CATALOG};

#[test]
fn a_failed_load_says_why_and_the_next_one_works() {
    let (data, broken) = (TempDir::new().unwrap(), endless(1024));
    fs::write(broken.path().join("model.safetensors"), "short").unwrap();
    let mut window = Window::open(data.path(), Some(broken.path()));
    window.until(|state| matches!(state.models.status, Status::Failed(_)));
    assert!(window.shows("could not be loaded") && window.shows("model.safetensors"));
    window.click("Choose another model");
    window.fill("Model name, folder or file", fixture("llama/config.json").to_str().unwrap());
    window.press(Key::Enter);
    window.ask("Hello");
    assert!(window.record().tokens > 0 && !window.shows("could not be loaded"));
}

#[test]
fn exact_replies_record_their_fingerprint() {
    let data = TempDir::new().unwrap();
    let mut window = Window::open(data.path(), Some(&fixture("llama")));
    window.ask("Hello");
    assert_eq!(window.record().fingerprint, None);
    window.app().preferences.exact = true;
    window.until(|state| state.models.engine().is_some_and(|engine| engine.info().fingerprint.is_some()));
    window.ask("Again");
    assert!(window.record().fingerprint.unwrap().starts_with("exact1_"));
}

#[test]
#[ignore = "the next test runs this with an empty Hugging Face cache"]
fn first_run() {
    let Some(folder) = child_folder() else { return };
    let (mut window, offer) = (Window::open(&folder, None), &CATALOG[0]);
    assert!(window.shows("Welcome") && window.shows("271 MB download") && window.shows("Fits this computer"));
    window.control("Download: SmolLM2 135M").click_accesskit();
    window.step();
    let start = std::time::Instant::now();
    // Frames are slow beside a fast mirror, so this watches without drawing any.
    while window.app().models.downloads.get(offer.id).is_none_or(|download| download.progress().done < 5 << 20) {
        assert!(start.elapsed().as_secs() < 300 && !matches!(window.app().models.status, Status::Failed(_)));
        window.app().poll();
    }
    window.app().models.downloads[offer.id].pause();
    window.until(|state| state.models.downloads.is_empty() && !state.models.cached.is_empty());
    assert!(!window.app().models.cached[0].complete);

    window.click("Models");
    window.click("Resume: SmolLM2 135M");
    (window.app().chat.settings.max_tokens, window.app().chat.settings.temperature) = (Some(12), Some(0.0));
    window.click("Why is the sky blue?");
    window.settle();
    assert!(window.texts()[1].contains("blue"), "{:?}", window.record());
    assert!(window.app().models.cached[0].bytes.abs_diff(offer.bytes) < 1 << 20);

    window.click("Models");
    window.click("Delete SmolLM2 135M");
    window.click("Delete");
    window.until(|_| lockstep::cached_models().unwrap().is_empty());
    assert!(window.shows("Download: SmolLM2 135M") && window.app().problems.is_empty());
}

#[test]
fn a_download_is_cancelled_resumed_used_and_deleted() {
    let folder = TempDir::new().unwrap();
    let output = child("tests::models::first_run", folder.path())
        .env("HF_HUB_CACHE", folder.path().join("hub"))
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(stdout.contains("1 passed"), "{stdout}{stderr}");
}
