//! The keyboard's shortcuts, and files dropped on the window.

use eframe::egui::{Key, KeyboardShortcut, Modifiers, Popup, Ui};

use super::{App, Screen};

type Action = fn(&mut App);

const fn command(key: Key) -> KeyboardShortcut {
    KeyboardShortcut::new(Modifiers::COMMAND, key)
}

pub const SHORTCUTS: [(&str, KeyboardShortcut, Action); 7] = [
    ("New chat", command(Key::N), |app| {
        app.state.new_chat();
        app.screen = Screen::Chat;
        app.composer.focus();
    }),
    ("Search chats", command(Key::F), |app| {
        app.shows_sidebar = true;
        app.sidebar.focus_search();
    }),
    ("Regenerate the last reply", command(Key::R), |app| {
        if let Some(last) = app.state.chat.last().filter(|last| last.reply.is_some() && app.state.can_answer()) {
            app.state.regenerate(last.id, false);
        }
    }),
    ("Show or hide the sidebar", command(Key::B), |app| app.shows_sidebar = !app.shows_sidebar),
    ("Models", command(Key::L), |app| app.screen = Screen::Models),
    ("Settings", command(Key::Comma), |app| app.screen = Screen::Settings),
    ("Stop the reply, or go back to the chat", KeyboardShortcut::new(Modifiers::NONE, Key::Escape), |app| {
        if std::mem::replace(&mut app.screen, Screen::Chat) == Screen::Chat {
            app.state.stop();
        }
        app.composer.focus();
    }),
];

pub fn handle(ui: &Ui, app: &mut App) {
    // Escape closes whatever is open first.
    let has_open = Popup::is_any_open(ui.ctx())
        || (app.transcript.is_editing() && app.screen == Screen::Chat)
        || (app.sidebar.wants_escape() && app.shows_sidebar)
        || app.models.is_confirming();
    for (_, shortcut, action) in SHORTCUTS {
        if !(has_open && shortcut.logical_key == Key::Escape) && ui.input_mut(|input| input.consume_shortcut(&shortcut))
        {
            action(app);
        }
    }
    for file in ui.input(|input| input.raw.dropped_files.clone()) {
        if app.state.take_dropped(file.path()) {
            app.screen = Screen::Chat;
            app.composer.focus();
        }
    }
}
