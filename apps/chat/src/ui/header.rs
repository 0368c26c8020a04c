//! The bar above every screen: which model answers, and where it runs.

use eframe::egui::{Align, Button, Label, Layout, Ui};
use lucide_icons::Icon;

use super::{
    App, Screen,
    settings::device_name,
    theme::Palette,
    widgets::{flat, icon, icon_button, small, strong},
};
use crate::models::{Status, catalog::display_name};

pub fn show(ui: &mut Ui, app: &mut App) {
    ui.horizontal(|ui| {
        ui.spacing_mut().item_spacing.x = 4.0;
        if icon_button(ui, Icon::PanelLeft, if app.shows_sidebar { "Hide the sidebar" } else { "Show the sidebar" })
            .clicked()
        {
            app.shows_sidebar = !app.shows_sidebar;
        }
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            if app.screen != Screen::Chat {
                if icon_button(ui, Icon::X, "Back to the chat").clicked() {
                    app.screen = Screen::Chat;
                }
            } else if icon_button(ui, Icon::SlidersHorizontal, "Chat settings").clicked() {
                app.shows_chat_settings = !app.shows_chat_settings;
            }
            if let Some(Ok(url)) = app.state.share.url() {
                ui.label(small(ui, "Shared").color(Palette::of(ui).good)).on_hover_text(url);
            }
            ui.with_layout(Layout::left_to_right(Align::Center), |ui| model(ui, app));
        });
    });
}

fn model(ui: &mut Ui, App { state, screen, .. }: &mut App) {
    let (remote, chosen) = (&state.preferences.remote, state.models.chosen.as_deref().map(display_name));
    let (name, place, next) = match &state.models.status {
        _ if state.preferences.use_remote => (
            Some(display_name(&remote.model)).filter(|name| !name.is_empty()),
            "on a remote server".into(),
            Screen::Settings,
        ),
        Status::Ready(engine) => (chosen, format!("on {}", device_name(&engine.info().device)), Screen::Models),
        Status::Downloading => (chosen, "downloading".into(), Screen::Models),
        Status::Loading(_) => (chosen, "loading".into(), Screen::Models),
        Status::Idle | Status::Failed(_) => (None, String::new(), Screen::Models),
    };
    let name = name.unwrap_or("Choose a model");
    let button = Button::new((strong(name), icon(Icon::ChevronDown).size(14.0))).truncate();
    if flat(ui, button, false).accessible_name(format!("Model: {name}")).clicked() {
        *screen = next;
    }
    ui.add(Label::new(small(ui, place)).truncate());
}
