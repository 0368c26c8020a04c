//! The screen for choosing, downloading and deleting models. It is also the first that a new user sees.

use std::path::PathBuf;

use eframe::egui::{Align, Button, Frame, Id, Key, Label, Layout, Modal, Ui, vec2};
use lucide_icons::Icon;

use super::{
    Screen,
    notices::failed_load,
    settings::device_picker,
    theme::Palette,
    widgets::{card, field, icon_button, note, page, primary, progress, row, section, size, small, strong},
};
use crate::{
    models::{
        Download, Progress, Status,
        catalog::{CATALOG, Fit, display_name, recommended},
    },
    state::State,
    task::Task,
};

#[derive(Default)]
pub struct ModelsScreen {
    typed: String,
    browsing: Option<Task<Option<PathBuf>>>,
    confirming: Option<String>,
}

struct Entry {
    id: String,
    about: String,
    /// In all, or so far if that is all that is known.
    bytes: u64,
    is_recommended: bool,
    /// It belongs to another app.
    is_local: bool,
}

impl ModelsScreen {
    pub fn is_confirming(&self) -> bool {
        self.confirming.is_some()
    }

    pub fn show(&mut self, ui: &mut Ui, state: &mut State, screen: &mut Screen) {
        let is_new = state.models.chosen.is_none() && state.listed.is_empty() && state.search.is_empty();
        let mut chosen = Task::take(&mut self.browsing).flatten().map(|path| path.display().to_string());
        page(ui, if is_new { "Welcome to Lockstep Chat" } else { "Models" }, |ui| {
            ui.add(
                Label::new("Choose a model to chat with. It is downloaded once, and then runs on this computer.")
                    .wrap(),
            );
            ui.add_space(8.0);
            failed_load(ui, state, screen);
            let (offered, others) = entries(state);
            for (title, entries) in [(None, offered), (Some("Also on this computer"), others)] {
                title.filter(|_| !entries.is_empty()).into_iter().for_each(|title| section(ui, title));
                for entry in entries {
                    if ui.push_id(&entry.id, |ui| card(ui, |ui| self.entry(ui, state, &entry))).inner {
                        chosen = Some(entry.id);
                    }
                }
            }
            section(ui, "Another model");
            chosen = self.another(ui, state).or(chosen.take());
            section(ui, "Device");
            card(ui, |ui| device_picker(ui, state));
        });
        self.confirm(ui, state);
        if let Some(model) = chosen {
            if state.models.chosen.as_ref() != Some(&model) || state.models.engine().is_none() {
                state.choose(&model);
            }
            (state.preferences.use_remote, *screen) = (false, Screen::Chat);
        }
    }

    /// Returns whether it was chosen.
    fn entry(&mut self, ui: &mut Ui, state: &State, entry: &Entry) -> bool {
        let (palette, name) = (Palette::of(ui), display_name(&entry.id));
        let cached = state.models.cached.iter().find(|model| model.id == entry.id).map(|model| model.complete);
        let complete = cached.or(entry.is_local.then_some(true));
        let is_loaded = state.models.chosen.as_ref() == Some(&entry.id)
            && matches!(state.models.status, Status::Ready(_) | Status::Loading(_));
        let download = state.models.downloads.get(&entry.id);
        let fit = match Fit::of(entry.bytes, state.models.device()) {
            _ if entry.bytes == 0 || is_loaded => None,
            Fit::Fits => Some(("Fits this computer", palette.good)),
            Fit::Tight => Some(("A tight fit: long chats may not work", palette.warning)),
            Fit::TooLarge => Some(("Too large for the memory that is free", palette.error)),
            Fit::Unknown => None,
        };
        let text = |ui: &mut Ui| {
            ui.spacing_mut().interact_size.y = 18.0;
            ui.horizontal(|ui| {
                ui.add(Label::new(strong(name)).truncate());
                if entry.is_recommended {
                    let badge = Frame::new()
                        .fill(palette.accent.gamma_multiply(0.14))
                        .corner_radius(9)
                        .inner_margin(vec2(8.0, 1.0));
                    badge.show(ui, |ui| ui.label(small(ui, "Recommended").color(palette.link)));
                }
            });
            note(ui, &entry.about);
            ui.horizontal(|ui| {
                let place = match complete {
                    Some(true) => "on this computer",
                    Some(false) => "download, begun",
                    None => "download",
                };
                (entry.bytes > 0).then(|| note(ui, format!("{} {place}", size(entry.bytes))));
                fit.or(is_loaded.then_some(("In use", palette.good)))
                    .map(|(words, colour)| ui.label(small(ui, words).color(colour)))
            });
        };
        let mut is_chosen = false;
        row(ui, text, |ui| {
            let verb = match complete {
                _ if is_loaded || download.is_some() => "Chat",
                Some(true) => "Chat",
                Some(false) => "Resume",
                None => "Download",
            };
            let button = if entry.is_recommended { primary(ui, verb) } else { ui.button(verb) };
            is_chosen = button.accessible_name(format!("{verb}: {name}")).clicked();
            if cached.is_some()
                && download.is_none()
                && icon_button(ui, Icon::Trash2, &format!("Delete {name}")).clicked()
            {
                self.confirming = Some(entry.id.clone());
            }
        });
        download.into_iter().for_each(|download| download_progress(ui, download));
        is_chosen
    }

    fn another(&mut self, ui: &mut Ui, state: &State) -> Option<String> {
        note(ui, "Give a Hugging Face name or link, or a folder or GGUF file. You can also drop one on this window.");
        let opened =
            ui.allocate_ui_with_layout(vec2(ui.available_width(), 30.0), Layout::right_to_left(Align::Center), |ui| {
                let dialogs: [(_, _, fn(_) -> _); 2] = [
                    (Icon::File, "Choose a file", rfd::FileDialog::pick_file),
                    (Icon::FolderOpen, "Choose a folder", rfd::FileDialog::pick_folder),
                ];
                for (symbol, name, pick) in dialogs {
                    if icon_button(ui, symbol, name).clicked() && self.browsing.is_none() {
                        self.browsing = Some(Task::start(&state.wake, move || pick(rfd::FileDialog::new())));
                    }
                }
                let is_given = !self.typed.trim().is_empty();
                let clicked = ui.add_enabled(is_given, Button::new("Open")).clicked();
                let typed = ui.add(field(&mut self.typed, "owner/name")).accessible_name("Model name, folder or file");
                clicked || (is_given && typed.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter)))
            });
        opened.inner.then(|| self.typed.clone())
    }

    fn confirm(&mut self, ui: &Ui, state: &mut State) {
        let Some(id) = &self.confirming else { return };
        let asked = Modal::new(Id::unique("delete a model")).frame(Frame::popup(ui.style()).inner_margin(18)).show(ui.ctx(), |ui| {
            ui.set_width(380.0);
            ui.add(Label::new(strong(format!("Delete {}?", display_name(id)))).wrap());
            ui.add(Label::new("Its files are removed from the Hugging Face cache, which other programs may use too. Your chats are kept.").wrap());
            ui.add_space(6.0);
            let buttons = ui.allocate_ui_with_layout(vec2(380.0, 28.0), Layout::right_to_left(Align::Center), |ui| (primary(ui, "Delete").clicked(), ui.button("Keep it").clicked()));
            buttons.inner
        });
        let (delete, keep) = asked.inner;
        if let Some(id) = self.confirming.take_if(|_| delete || keep || asked.should_close()).filter(|_| delete) {
            state.delete_model(id);
        }
    }
}

/// The catalog, and then what other apps have, and what else is in the cache or on its way there.
fn entries(State { models, .. }: &State) -> (Vec<Entry>, Vec<Entry>) {
    let best = models.devices.is_some().then(|| recommended(models.device()).id);
    let offered = CATALOG.iter().map(|offer| Entry {
        id: offer.id.into(),
        about: offer.about.into(),
        bytes: offer.bytes,
        is_recommended: best == Some(offer.id),
        is_local: false,
    });
    let cached = models.cached.iter().map(|model| (&model.id, if model.complete { model.bytes } else { 0 }));
    let loaded = models.chosen.iter().filter(|_| models.engine().is_some());
    let mut others = Vec::from_iter(models.elsewhere.iter().map(|found| Entry {
        id: found.path.clone(),
        about: format!("From {}", found.app),
        bytes: found.bytes,
        is_recommended: false,
        is_local: true,
    }));
    for (id, bytes) in cached.chain(models.downloads.keys().chain(loaded).map(|id| (id, 0))) {
        if CATALOG.iter().all(|offer| offer.id != id) && others.iter().all(|entry| entry.id != *id) {
            others.push(Entry { id: id.clone(), about: id.clone(), bytes, is_recommended: false, is_local: false });
        }
    }
    (offered.collect(), others)
}

pub fn download_progress(ui: &mut Ui, download: &Download) {
    let Progress { done, total, bytes_per_second, pausing } = download.progress();
    ui.allocate_ui_with_layout(vec2(ui.available_width(), 28.0), Layout::right_to_left(Align::Center), |ui| {
        if ui.add_enabled(!pausing, Button::new("Cancel")).accessible_name("Cancel the download").clicked() {
            download.pause();
        }
        let left = match total.saturating_sub(done) as f64 / bytes_per_second {
            seconds if seconds < 90.0 => format!(", {seconds:.0} s left"),
            seconds if seconds < 86_400.0 => format!(", {:.0} min left", seconds / 60.0),
            _ => String::new(),
        };
        ui.label(small(
            ui,
            if total == 0 { "Starting…".into() } else { format!("{} of {}{left}", size(done), size(total)) },
        ));
        progress(ui, done as f32 / total.max(1) as f32, ui.available_width(), "Downloaded");
    });
}
