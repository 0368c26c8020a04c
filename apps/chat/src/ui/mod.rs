//! The window: a sidebar of chats, and one of three screens.

mod chat_settings;
mod composer;
pub mod fonts;
mod header;
mod message;
mod models;
mod notices;
mod settings;
mod shortcuts;
mod sidebar;
pub mod theme;
mod thumbnails;
mod transcript;
pub mod widgets;

use std::{path::Path, sync::Arc};

use composer::Composer;
use eframe::egui::{self, CentralPanel, Frame, IconData, Margin, Panel, Ui};
use models::ModelsScreen;
use settings::SettingsScreen;
use sidebar::Sidebar;
use theme::Palette;
use transcript::Transcript;

use crate::state::State;

/// Narrower than this, the window has room for only one of its side panels.
const ROOM_FOR_BOTH_PANELS: f32 = 980.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Screen {
    Chat,
    Models,
    Settings,
}

/// Lockstep Chat.
pub struct App {
    pub(crate) state: State,
    screen: Screen,
    sidebar: Sidebar,
    transcript: Transcript,
    composer: Composer,
    models: ModelsScreen,
    settings: SettingsScreen,
    shows_sidebar: bool,
    shows_chat_settings: bool,
    /// In the frame before.
    shown: Option<Screen>,
}

impl App {
    /// Keeps its data in `folder`, and loads `model` or else the one used last.
    pub fn new(context: &egui::Context, folder: Option<&Path>, model: Option<&str>) -> Self {
        let woken = context.clone();
        // Tokens come faster than anybody reads, and drawing competes with the model for the processor.
        let state = State::new(folder, model, Arc::new(move || woken.request_repaint_after_secs(0.045)));
        fonts::install(context);
        theme::install(context);
        context.set_zoom_factor(state.preferences.zoom.clamp(0.5, 3.0));
        App {
            screen: if state.can_answer() { Screen::Chat } else { Screen::Models },
            sidebar: Sidebar::default(),
            transcript: Transcript::default(),
            composer: Composer::default(),
            models: ModelsScreen::default(),
            settings: SettingsScreen::default(),
            shows_sidebar: true,
            shows_chat_settings: false,
            shown: None,
            state,
        }
    }

    /// For the window and the task bar.
    pub fn icon() -> IconData {
        theme::icon()
    }

    fn chat_screen(&mut self, ui: &mut Ui) {
        let palette = Palette::of(ui);
        if self.shows_chat_settings {
            let frame = Frame::new().fill(palette.sidebar).inner_margin(16);
            Panel::right("chat settings")
                .exact_size(290.0)
                .resizable(false)
                .frame(frame)
                .show(ui, |ui| chat_settings::show(ui, &mut self.state));
        }
        let frame = Frame::new().inner_margin(Margin { left: 0, right: 0, top: 4, bottom: 10 });
        Panel::bottom("composer").resizable(false).show_separator_line(false).frame(frame).show(ui, |ui| {
            widgets::column(ui, |ui| {
                notices::about_the_model(ui, &mut self.state, &mut self.screen);
                notices::about_the_context(ui, &mut self.state, &mut self.composer);
                if self.composer.show(ui, &mut self.state) {
                    self.transcript.follow();
                }
            });
        });
        if CentralPanel::no_frame().show(ui, |ui| self.transcript.show(ui, &mut self.state)).inner {
            self.composer.focus();
        }
    }

    fn change_screen(&mut self) {
        match self.screen {
            Screen::Chat => self.composer.focus(),
            Screen::Models => self.state.models.refresh(),
            Screen::Settings => {}
        }
    }
}

impl eframe::App for App {
    /// This also runs while the window is hidden, so a queued question starts when its model has loaded.
    fn logic(&mut self, _: &egui::Context, _: &mut eframe::Frame) {
        self.state.poll();
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        let (palette, preferences) = (Palette::of(ui), self.state.preferences.clone());
        theme::follow(ui.ctx(), &mut self.state.preferences);
        shortcuts::handle(ui, self);
        let is_crowded =
            self.shows_chat_settings && self.screen == Screen::Chat && ui.available_width() < ROOM_FOR_BOTH_PANELS;
        if self.shows_sidebar && !is_crowded {
            let frame = Frame::new().fill(palette.sidebar).inner_margin(10);
            Panel::left("sidebar").default_size(250.0).size_range(190.0..=360.0).frame(frame).show(ui, |ui| {
                if let Some(opened) = self.sidebar.show(ui, &mut self.state, &mut self.screen) {
                    self.transcript.jump_to(opened);
                    self.composer.focus();
                }
            });
        }
        CentralPanel::no_frame().frame(Frame::new().fill(palette.page)).show(ui, |ui| {
            Panel::top("header")
                .frame(Frame::new().inner_margin(Margin::symmetric(10, 8)))
                .show(ui, |ui| header::show(ui, self));
            notices::problems(ui, &mut self.state);
            match self.screen {
                Screen::Chat => self.chat_screen(ui),
                Screen::Models => self.models.show(ui, &mut self.state, &mut self.screen),
                Screen::Settings => self.settings.show(ui, &mut self.state),
            }
        });
        if self.shown.replace(self.screen) != Some(self.screen) {
            self.change_screen();
            ui.ctx().request_repaint();
        }
        if self.state.preferences != preferences {
            ui.ctx().request_repaint();
        }
    }
}
