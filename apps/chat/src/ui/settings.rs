//! The screen for the whole app's settings.

use eframe::egui::{
    Button, ComboBox, DragValue, Grid, Key, KeyboardShortcut, Label, Modifiers, RichText, Ui, gui_zoom,
};
use lockstep::{Device, DeviceInfo};
use lucide_icons::Icon;

use super::{
    shortcuts::SHORTCUTS,
    theme::Palette,
    widgets::{card, copy_button, field, icon_button, note, page, row, section, sentence, size, small, switch, titled},
};
use crate::{preferences::Theme, reply::remote, state::State, task::Task};

#[derive(Default)]
pub struct SettingsScreen {
    connecting: Option<Task<Result<Vec<String>, String>>>,
    /// The remote server's models, or why it gave none.
    connected: Option<Result<Vec<String>, String>>,
}

impl SettingsScreen {
    pub fn show(&mut self, ui: &mut Ui, state: &mut State) {
        page(ui, "Settings", |ui| {
            section(ui, "Appearance");
            card(ui, |ui| appearance(ui, &mut state.preferences.theme));
            section(ui, "Device");
            card(ui, |ui| device_picker(ui, state));
            let about = "A reply's seed and settings then repeat it on any device. Graphics cards read long messages more slowly.";
            card(ui, |ui| switch(ui, &mut state.preferences.exact, "Exact replies", about));
            section(ui, "Connections");
            card(ui, |ui| sharing(ui, state));
            card(ui, |ui| self.remote(ui, state));
            section(ui, "Keyboard");
            card(ui, keyboard);
            ui.add_space(10.0);
            note(
                ui,
                format!("Lockstep Chat {}. Chats are kept in {}.", env!("CARGO_PKG_VERSION"), state.path.display()),
            );
        });
    }

    fn remote(&mut self, ui: &mut Ui, state: &mut State) {
        let about = "Send your messages to an OpenAI-compatible server, instead of a model on this computer.";
        switch(ui, &mut state.preferences.use_remote, "Chat with a remote server", about);
        if !state.preferences.use_remote {
            return;
        }
        let server = &mut state.preferences.remote;
        if let Some(outcome) = Task::take(&mut self.connecting) {
            if let Some(first) =
                outcome.iter().flatten().next().filter(|_| !outcome.iter().flatten().any(|name| *name == server.model))
            {
                server.model.clone_from(first);
            }
            self.connected = Some(outcome);
        }
        ui.add_space(4.0);
        Grid::new("remote").num_columns(2).spacing([16.0, 8.0]).show(ui, |ui| {
            let fields = [
                ("Address", &mut server.url, "http://host:8000/v1"),
                ("API key", &mut server.key, "If the server needs one"),
                ("Model", &mut server.model, "Connect to list them"),
            ];
            for (name, text, hint) in fields {
                let label = ui.label(name);
                ui.add(field(text, hint).password(name == "API key")).labelled_by(label.id);
                ui.end_row();
            }
        });
        ui.checkbox(&mut server.remember_key, "Remember the key. It is stored with your chats, not encrypted.");
        ui.horizontal(|ui| {
            if ui.add_enabled(self.connecting.is_none(), Button::new("Connect")).clicked() {
                let asked = server.clone();
                (self.connecting, self.connected) =
                    (Some(Task::start(&state.wake, move || remote::models(&asked))), None);
            }
            match &self.connected {
                Some(Ok(names)) => {
                    ui.label(RichText::new("Connected").color(Palette::of(ui).good));
                    let options = |ui: &mut Ui| {
                        names.iter().for_each(|name| _ = ui.selectable_value(&mut server.model, name.clone(), name))
                    };
                    ComboBox::from_id_salt("remote models")
                        .selected_text(format!("Its models ({})", names.len()))
                        .show_ui(ui, options)
                        .response
                        .accessible_name("The server's models");
                }
                Some(Err(cause)) => {
                    _ = ui.add(Label::new(RichText::new(sentence(cause)).color(Palette::of(ui).error)).wrap())
                }
                None if self.connecting.is_some() => note(ui, "Connecting…"),
                None => {}
            }
        });
    }
}

fn appearance(ui: &mut Ui, theme: &mut Theme) {
    row(
        ui,
        |ui| titled(ui, "Theme", "Light, dark, or as the system has it."),
        |ui| {
            ui.spacing_mut().item_spacing.x = 2.0;
            for (option, name) in [(Theme::Dark, "Dark"), (Theme::Light, "Light"), (Theme::System, "System")] {
                ui.selectable_value(theme, option, name);
            }
        },
    );
    ui.separator();
    row(
        ui,
        |ui| titled(ui, "Size", "Of all text and controls."),
        |ui| {
            if icon_button(ui, Icon::Plus, "Larger").clicked() {
                gui_zoom::zoom_in(ui.ctx());
            }
            ui.label(format!("{:.0}%", 100.0 * ui.ctx().zoom_factor()));
            if icon_button(ui, Icon::Minus, "Smaller").clicked() {
                gui_zoom::zoom_out(ui.ctx());
            }
        },
    );
}

pub fn device_name(info: &DeviceInfo) -> String {
    match info.device {
        Device::Cpu => "the processor".into(),
        _ => {
            info.name.split([',', '(']).next().unwrap_or_default().trim().to_owned()
                + if info.software { " (emulated, slow)" } else { "" }
        }
    }
}

pub fn device_picker(ui: &mut Ui, state: &mut State) {
    let Some(devices) = &state.models.devices else { return note(ui, "Looking for graphics cards…") };
    let (title, about) = match state.models.device() {
        Some(info) => {
            let memory = info.memory.map_or_else(
                || "Its memory is not known".into(),
                |bytes| format!("{} of memory for models", size(bytes)),
            );
            (format!("Models run on {}", device_name(info)), format!("{}. {memory}.", info.name))
        }
        None => ("The chosen device is not here".into(), "Choose another.".into()),
    };
    let name = |info: &DeviceInfo| match info.device {
        Device::Cpu => "Processor".into(),
        Device::Cuda(_) => device_name(info) + " with CUDA",
        _ => device_name(info),
    };
    let options: Vec<_> = [(Device::Auto.to_string(), "Automatic".into())]
        .into_iter()
        .chain(devices.usable.iter().map(|info| (info.device.to_string(), name(info))))
        .collect();
    let chosen = &mut state.preferences.device;
    row(
        ui,
        |ui| titled(ui, &title, &about),
        |ui| {
            let shown = options.iter().find(|(device, _)| device == chosen).map_or("Missing", |(_, name)| name);
            let list = |ui: &mut Ui| {
                options.iter().for_each(|(device, name)| _ = ui.selectable_value(chosen, device.clone(), name))
            };
            ComboBox::from_id_salt("device").selected_text(shown).show_ui(ui, list).response.accessible_name("Device");
        },
    );
}

fn sharing(ui: &mut Ui, state: &mut State) {
    let about = "Let other programs on this computer use the loaded model, through OpenAI's or Anthropic's API.";
    switch(ui, &mut state.preferences.share, "Share the model as a local server", about);
    if !state.preferences.share {
        return;
    }
    ui.horizontal_wrapped(|ui| {
        let label = ui.label("Port");
        ui.add(DragValue::new(&mut state.preferences.port).speed(0.0).update_while_editing(false))
            .labelled_by(label.id);
        match state.share.url() {
            Some(Ok(url)) => {
                ui.add_space(8.0);
                ui.monospace(url);
                copy_button(ui, "Copy the address", url);
            }
            Some(Err(cause)) => _ = ui.label(RichText::new(cause).color(Palette::of(ui).error)),
            None => note(ui, "It starts once a model is loaded."),
        }
    });
}

fn keyboard(ui: &mut Ui) {
    let enter = |modifiers| KeyboardShortcut::new(modifiers, Key::Enter);
    let others = [
        ("Send", enter(Modifiers::NONE)),
        ("New line", enter(Modifiers::SHIFT)),
        ("Larger", gui_zoom::kb_shortcuts::ZOOM_IN),
        ("Smaller", gui_zoom::kb_shortcuts::ZOOM_OUT),
        ("Usual size", gui_zoom::kb_shortcuts::ZOOM_RESET),
    ];
    Grid::new("shortcuts").spacing([40.0, 2.0]).min_row_height(22.0).show(ui, |ui| {
        for (name, shortcut) in others.into_iter().chain(SHORTCUTS.map(|(name, shortcut, _)| (name, shortcut))) {
            ui.label(name);
            ui.label(small(ui, ui.ctx().format_shortcut(&shortcut)));
            ui.end_row();
        }
    });
}
