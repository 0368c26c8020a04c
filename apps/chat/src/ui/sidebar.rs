//! The list of chats.

use eframe::egui::{
    Align, Atom, Button, Frame, Key, Label, Layout, Panel, Popup, Rect, Response, ScrollArea, Ui, UiBuilder, vec2,
};
use lucide_icons::Icon;

use super::{
    Screen,
    theme::Palette,
    widgets::{field, flat, focus_and_select, icon, icon_button, note, small},
};
use crate::{
    chat::{ChatId, MessageId},
    export::Export,
    state::State,
    store::Listed,
};

const ROW_HEIGHT: f32 = 32.0;

#[derive(Default)]
pub struct Sidebar {
    renaming: Option<(ChatId, String)>,
    /// The search box, or the box for a new title, takes the focus in the next frame.
    focus_search: bool,
    focus_title: bool,
    has_search_focus: bool,
}

/// A chat has been opened, at this message if it was found by one.
type Opened = Option<MessageId>;

impl Sidebar {
    pub fn focus_search(&mut self) {
        self.focus_search = true;
    }

    pub fn wants_escape(&self) -> bool {
        self.renaming.is_some() || self.has_search_focus
    }

    pub fn show(&mut self, ui: &mut Ui, state: &mut State, screen: &mut Screen) -> Option<Opened> {
        let mut opened = None;
        self.renaming.take_if(|_| ui.input(|input| input.key_pressed(Key::Escape)));
        if entry(ui, Icon::SquarePen, "New chat", false).clicked() {
            state.new_chat();
            opened = Some(None);
        }
        let glass = icon(Icon::Search).size(14.0).color(Palette::of(ui).weak);
        let search = ui.add(field(&mut state.search, "Search").prefix(glass)).accessible_name("Search chats");
        if std::mem::take(&mut self.focus_search) {
            focus_and_select(&search, &state.search);
        }
        let is_left_by = |key| search.lost_focus() && ui.input(|input| input.key_pressed(key));
        let (is_cancelled, is_entered) = (is_left_by(Key::Escape), is_left_by(Key::Enter));
        if is_cancelled {
            state.search.clear();
        }
        if search.changed() || is_cancelled {
            state.relist();
        }
        if let Some(first) = state.listed.first().filter(|_| is_entered).cloned() {
            opened = Some(open(state, &first));
        }
        self.has_search_focus = search.has_focus();
        ui.spacing_mut().item_spacing.y = 2.0;
        Panel::bottom("places").show_separator_line(false).frame(Frame::NONE).show(ui, |ui| {
            undo_bar(ui, state, screen);
            for (symbol, name, place) in
                [(Icon::Box, "Models", Screen::Models), (Icon::Settings, "Settings", Screen::Settings)]
            {
                if entry(ui, symbol, name, *screen == place).clicked() {
                    *screen = place;
                }
            }
        });
        ui.add_space(6.0);
        if state.listed.is_empty() && !state.is_searching() {
            ui.vertical_centered(|ui| {
                note(
                    ui,
                    if state.search.trim().is_empty() {
                        "Your chats will be listed here."
                    } else {
                        "No chat has that in it."
                    },
                )
            });
        }
        ScrollArea::vertical().auto_shrink(false).show_rows(ui, ROW_HEIGHT, state.listed.len(), |ui, rows| {
            // A row may change the list.
            let visible = state.listed[rows].to_vec();
            for chat in visible {
                let is_open = state.chat.id == Some(chat.id) && *screen == Screen::Chat;
                if ui.push_id(chat.id.0, |ui| self.row(ui, state, &chat, is_open)).inner {
                    opened = Some(open(state, &chat));
                }
            }
        });
        opened.inspect(|_| *screen = Screen::Chat)
    }

    /// Returns whether it was clicked.
    fn row(&mut self, ui: &mut Ui, state: &mut State, chat: &Listed, is_open: bool) -> bool {
        let size = vec2(ui.available_width(), ROW_HEIGHT);
        if let Some((_, title)) = self.renaming.as_mut().filter(|(id, _)| *id == chat.id) {
            let edit = ui.add_sized(size, field(title, "")).accessible_name("Title");
            if std::mem::take(&mut self.focus_title) {
                focus_and_select(&edit, title);
            } else if !edit.has_focus() {
                state.rename(chat.id, title);
                self.renaming = None;
            }
            return false;
        }
        let button =
            Button::new((&chat.title, Atom::grow(), Atom::custom(eframe::egui::IdSalt::new("room"), vec2(16.0, 1.0))))
                .truncate()
                .min_size(size);
        let row = flat(ui, button, is_open).accessible_name(&chat.title);
        let corner = Rect::from_center_size(row.rect.right_center() - vec2(16.0, 0.0), vec2(28.0, 28.0));
        let mut over = ui.new_child(UiBuilder::new().max_rect(corner));
        let is_focused = ui
            .memory(|memory| memory.focused())
            .and_then(|id| ui.ctx().read_response(id))
            .is_some_and(|focused| row.rect.contains(focused.rect.center()));
        over.set_opacity(if is_open || is_focused || ui.rect_contains_pointer(row.rect) { 1.0 } else { 0.0 });
        let more = icon_button(&mut over, Icon::Ellipsis, "More").accessible_name(format!("More for {}", chat.title));
        Popup::menu(&more).show(|ui| self.menu(ui, state, chat));
        row.context_menu(|ui| self.menu(ui, state, chat));
        row.clicked()
    }

    fn menu(&mut self, ui: &mut Ui, state: &mut State, chat: &Listed) {
        ui.set_width(190.0);
        (ui.spacing_mut().button_padding, ui.spacing_mut().item_spacing.y) = (vec2(8.0, 4.0), 0.0);
        if entry(ui, Icon::Pencil, "Rename", false).clicked() {
            (self.renaming, self.focus_title) = (Some((chat.id, chat.title.clone())), true);
        }
        for (symbol, name, export) in
            [(Icon::FileText, "Export as Markdown", Export::Markdown), (Icon::Braces, "Export as JSON", Export::Json)]
        {
            if entry(ui, symbol, name, false).clicked() {
                state.export(chat.id, export);
            }
        }
        if entry(ui, Icon::Trash2, "Delete", false).clicked() {
            state.delete(chat.id, chat.title.clone());
        }
    }
}

fn open(state: &mut State, chat: &Listed) -> Opened {
    state.open(chat.id);
    chat.found.inspect(|&found| state.reveal(found))
}

fn entry(ui: &mut Ui, symbol: Icon, name: &str, selected: bool) -> Response {
    let button =
        Button::new((icon(symbol), name, Atom::grow())).gap(9.0).min_size(vec2(ui.available_width(), ROW_HEIGHT));
    flat(ui, button, selected).accessible_name(name)
}

/// It stays until it is dismissed, or the app is closed.
fn undo_bar(ui: &mut Ui, state: &mut State, screen: &mut Screen) {
    let Some((_, title)) = state.deleted.last().cloned() else { return };
    Frame::new().fill(Palette::of(ui).raised).corner_radius(8).inner_margin(6).show(ui, |ui| {
        ui.allocate_ui_with_layout(vec2(ui.available_width(), 28.0), Layout::right_to_left(Align::Center), |ui| {
            ui.spacing_mut().item_spacing.x = 2.0;
            if icon_button(ui, Icon::X, "Delete for good").clicked() {
                state.forget_deleted();
            }
            if ui.button("Undo").clicked() {
                state.undo_delete();
                *screen = Screen::Chat;
            }
            ui.with_layout(Layout::left_to_right(Align::Center), |ui| {
                ui.add_space(4.0);
                ui.add(Label::new(small(ui, format!("Deleted “{title}”"))).truncate());
            });
        });
    });
    ui.add_space(4.0);
}
