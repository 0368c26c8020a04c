//! The box that a message is written in, and the context meter.

use std::{
    collections::HashMap,
    mem::{replace, take},
};

use eframe::egui::{Align, Event, Frame, Id, Layout, Margin, Stroke, Ui, Vec2, vec2};
use lucide_icons::Icon;

use super::{
    theme::Palette,
    thumbnails::Thumbnails,
    widgets::{icon, note, primary, progress, small, writing_box},
};
use crate::{
    chat::{ChatId, Ending},
    state::State,
};

#[derive(Default)]
pub struct Composer {
    text: String,
    /// Whose `text` is, and what is unsent in the other chats.
    chat: Option<ChatId>,
    drafts: HashMap<Option<ChatId>, String>,
    wants_focus: bool,
    thumbnails: Thumbnails,
}

impl Composer {
    pub fn focus(&mut self) {
        self.wants_focus = true;
    }

    /// Puts a text in the box of the next new chat, unless that has one.
    pub fn offer(&mut self, text: String) {
        let draft = self.drafts.entry(None).or_default();
        if draft.is_empty() {
            *draft = text;
        }
    }

    /// Returns whether a message was sent.
    pub fn show(&mut self, ui: &mut Ui, state: &mut State) -> bool {
        let (id, palette) = (Id::unique("composer"), Palette::of(ui));
        if self.chat != state.chat.id {
            let text = replace(&mut self.text, self.drafts.remove(&state.chat.id).unwrap_or_default());
            self.drafts.insert(replace(&mut self.chat, state.chat.id), text);
        }
        // Typing with no box in focus is meant for this one. A space may be pressing a button.
        let is_typing = |event: &Event| matches!(event, Event::Text(text) if text != " ");
        self.wants_focus |= !ui.ctx().text_edit_focused() && ui.input(|input| input.events.iter().any(is_typing));
        // A click elsewhere would take the focus away again in the same frame.
        if !ui.input(|input| input.pointer.any_click()) && take(&mut self.wants_focus) {
            ui.memory_mut(|memory| memory.request_focus(id));
        }
        let edge =
            if ui.memory(|memory| memory.has_focus(id)) { palette.link.gamma_multiply(0.7) } else { palette.border };
        let frame = Frame::new().stroke(Stroke::new(1.0, edge)).corner_radius(14).inner_margin(Margin {
            left: 14,
            right: 8,
            top: 12,
            bottom: 8,
        });
        let asked = frame.show(ui, |ui| {
            self.thumbnails.show_unsent(ui, &mut state.attached);
            if !state.attached.is_empty() && state.is_blind() {
                note(
                    ui,
                    "This model reads no images. Choose one that does, such as HuggingFaceTB/SmolVLM-256M-Instruct.",
                );
            }
            let entered = writing_box(ui, id, &mut self.text, "Message", "Ask anything");
            let is_empty = self.text.trim().is_empty() && state.attached.is_empty();
            let is_ready = state.can_answer() && !state.is_answering() && state.can_send_images() && !is_empty;
            let buttons = ui.allocate_ui_with_layout(
                vec2(ui.available_width(), 30.0),
                Layout::right_to_left(Align::Center),
                |ui| {
                    let clicked = self.button(ui, state, is_ready);
                    ui.with_layout(Layout::left_to_right(Align::Center), |ui| meter(ui, state));
                    clicked
                },
            );
            is_ready && (entered || buttons.inner)
        });
        let is_sent = asked.inner
            && state.ask(state.chat.last().map(|last| last.id), &state.attached.clone(), self.text.trim_end());
        if is_sent {
            self.text.clear();
            state.attached.clear();
            self.focus();
        }
        is_sent
    }

    /// Returns whether Send was clicked.
    fn button(&mut self, ui: &mut Ui, state: &mut State, is_ready: bool) -> bool {
        ui.spacing_mut().button_padding = Vec2::splat(7.0);
        if !state.is_answering() {
            return ui
                .add_enabled_ui(is_ready, |ui| {
                    primary(ui, icon(Icon::ArrowUp)).accessible_name("Send").on_hover_text("Send").clicked()
                })
                .inner;
        }
        if primary(ui, icon(Icon::Square)).accessible_name("Stop").on_hover_text("Stop").clicked() {
            state.stop();
            self.focus();
        }
        false
    }
}

fn meter(ui: &mut Ui, state: &State) {
    let counted =
        state.chat.branch().rev().filter_map(|message| message.reply.as_ref()).find(|record| record.prompt_tokens > 0);
    let used = counted.map_or(0, |record| record.prompt_tokens + record.tokens);
    let is_full = state
        .chat
        .last()
        .and_then(|last| last.reply.as_ref())
        .is_some_and(|record| record.ending == Ending::ContextFull);
    let text = match state.context_size() {
        Some(size) if is_full => {
            progress(ui, 1.0, 56.0, "Context used");
            format!("Over {size} tokens")
        }
        Some(size) => {
            progress(ui, used as f32 / size as f32, 56.0, "Context used");
            format!("{used} of {size} tokens")
        }
        None if used > 0 => format!("{used} tokens"),
        None => return,
    };
    ui.label(small(ui, text)).on_hover_text(
        "How much of this chat the model is holding in mind. A token is about three quarters of a word.",
    );
}
