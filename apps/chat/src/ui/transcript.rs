//! The open chat. Only the messages in view are laid out; the others are space of a remembered or a guessed height.

use std::collections::HashMap;

use eframe::egui::{Align, Button, Key, Layout, Rangef, Rect, ScrollArea, Ui, UiBuilder, pos2, vec2};
use lucide_icons::Icon;

use super::{
    message::{self, Action, Context, View},
    theme::Palette,
    widgets::{column, icon, note},
};
use crate::{
    chat::{ChatId, Message, MessageId},
    state::State,
};

const TOP_MARGIN: f32 = 16.0;
const SUGGESTIONS: [&str; 3] = [
    "Why is the sky blue?",
    "Write a Python function that checks if a number is prime",
    "Give me three ideas for a quick dinner",
];

#[derive(Default)]
pub struct Transcript {
    chat: Option<ChatId>,
    views: HashMap<MessageId, View>,
    heights: HashMap<MessageId, f32>,
    editing: Option<(MessageId, String)>,
    /// Where to scroll in the next pass.
    target: Option<Target>,
    /// The height of the view, if it was at the end in the pass before.
    at_end: Option<f32>,
}

#[derive(Clone, Copy)]
enum Target {
    End,
    Message(MessageId),
    Offset(f32),
}

impl Transcript {
    pub fn is_editing(&self) -> bool {
        self.editing.is_some()
    }

    pub fn follow(&mut self) {
        self.target = Some(Target::End);
    }

    pub fn jump_to(&mut self, message: Option<MessageId>) {
        self.target = Some(message.map_or(Target::End, Target::Message));
    }

    /// Returns whether a suggestion was taken.
    pub fn show(&mut self, ui: &mut Ui, state: &mut State) -> bool {
        if self.chat != state.chat.id {
            *self =
                Transcript { chat: state.chat.id, target: self.target.or(Some(Target::End)), ..Transcript::default() };
        }
        self.editing.take_if(|_| ui.input(|input| input.key_pressed(Key::Escape)));
        if state.chat.last().is_none() {
            greeting(ui, state);
            return state.chat.id.is_some();
        }
        let area = ui.available_rect_before_wrap();
        let target = self.target.take().or(self.at_end.filter(|&height| height != area.height()).map(|_| Target::End));
        let top_of = |end: Option<MessageId>| {
            state
                .chat
                .branch()
                .take_while(|message| Some(message.id) != end)
                .map(|message| self.height(message))
                .sum::<f32>()
        };
        let mut scroll =
            ScrollArea::vertical().id_salt(state.chat.id.map(|id| id.0)).auto_shrink(false).animated(false);
        scroll = match target {
            None => scroll.stick_to_bottom(true),
            Some(Target::End) => scroll.vertical_scroll_offset((TOP_MARGIN + top_of(None) - area.height()).max(0.0)),
            Some(Target::Message(id)) => scroll.vertical_scroll_offset(top_of(Some(id))),
            Some(Target::Offset(offset)) => scroll.vertical_scroll_offset(offset),
        };
        let shown = scroll.show_viewport(ui, |ui, viewport| column(ui, |ui| self.messages(ui, viewport, state)));
        let (Growth { above, all, seen }, action) = shown.inner;
        // `seen` was placed by the heights as they were. A guess that was wrong must not move what is being read.
        let below = shown.content_size.y - all - seen.max;
        self.target = match target {
            Some(Target::Message(_) | Target::End) if all != 0.0 => target,
            None if all != 0.0 && below < 1.0 => Some(Target::End),
            _ => (above != 0.0).then_some(Target::Offset(seen.min + above)),
        };
        self.at_end = (below < 1.0).then_some(area.height());
        if self.target.is_some() {
            ui.ctx().request_discard("a message's height has changed");
            ui.ctx().request_repaint();
        } else if below > 150.0 {
            self.jump_button(ui, area);
        }
        action.into_iter().for_each(|(id, action)| self.act(id, action, state));
        false
    }

    fn height(&self, message: &Message) -> f32 {
        self.heights.get(&message.id).copied().unwrap_or(70.0 + 0.3 * message.text.len() as f32).round()
    }

    fn messages(&mut self, ui: &mut Ui, viewport: Rect, state: &State) -> (Growth, Option<(MessageId, Action)>) {
        let (origin, width, left_out) = (ui.cursor().min, ui.available_width(), state.chat.left_out());
        let (mut top, mut growth, mut action) =
            (TOP_MARGIN, Growth { above: 0.0, all: 0.0, seen: viewport.y_range() }, None);
        for (key, pages) in [(Key::PageUp, 0.9), (Key::PageDown, -0.9)] {
            if ui.input(|input| input.key_pressed(key)) {
                ui.scroll_with_delta(vec2(0.0, pages * viewport.height()));
            }
        }
        for (index, message) in state.chat.branch().enumerate() {
            let guess = self.height(message);
            if top + guess >= viewport.top() && top <= viewport.bottom() {
                let area = Rect::from_min_size(origin + vec2(0.0, top), vec2(width, f32::INFINITY));
                let mut child = ui.new_child(UiBuilder::new().id_salt(message.id.0).max_rect(area));
                let context = Context {
                    versions: state.chat.versions(message),
                    live: state.live.get(&message.id),
                    model: state.model(),
                    starts_context: index > 0 && index == left_out,
                    editing: self.editing.as_mut().filter(|(id, _)| *id == message.id).map(|(_, text)| text),
                };
                let asked = message::show(&mut child, message, self.views.entry(message.id).or_default(), context);
                action = action.or(asked.map(|asked| (message.id, asked)));
                let height = child.min_rect().height().round();
                let was_guessed = self.heights.insert(message.id, height).is_none();
                growth.all += height - guess;
                growth.above += if was_guessed && top < viewport.top() { height - guess } else { 0.0 };
            }
            top += self.height(message);
        }
        ui.set_min_height(top);
        (growth, action)
    }

    fn jump_button(&mut self, ui: &mut Ui, area: Rect) {
        let place = Rect::from_center_size(pos2(area.center().x, area.bottom() - 26.0), vec2(36.0, 32.0));
        let button = Button::new(icon(Icon::ArrowDown)).corner_radius(16).fill(Palette::of(ui).page);
        if ui.place(place, button).accessible_name("Go to the latest message").clicked() {
            self.follow();
        }
    }

    fn act(&mut self, id: MessageId, action: Action, state: &mut State) {
        let Some(Message { parent, images, text, .. }) = state.chat.get(id).cloned() else { return };
        match action {
            Action::Edit => self.editing = Some((id, text)),
            Action::CancelEdit => self.editing = None,
            Action::Resend => {
                self.editing.take_if(|(_, text)| state.ask(parent, &images, text.trim_end()));
                self.follow();
            }
            Action::Regenerate { as_recorded } => {
                state.regenerate(id, as_recorded);
                self.follow();
            }
            Action::Show(version) => state.reveal(version),
            Action::IncludeAll => {
                state.chat.context_from = None;
                state.save_chat();
            }
        }
    }
}

/// How much taller than expected the messages in view were: all of them, and those that begin above it.
struct Growth {
    above: f32,
    all: f32,
    seen: Rangef,
}

fn greeting(ui: &mut Ui, state: &mut State) {
    ui.add_space((ui.available_height() / 2.0 - 110.0).max(0.0));
    column(ui, |ui| {
        ui.with_layout(Layout::top_down(Align::Center), |ui| {
            ui.heading("What would you like to ask?");
            note(
                ui,
                if state.preferences.use_remote {
                    "Your messages go to the server named in Settings."
                } else {
                    "The model runs on this computer, and your messages stay here."
                },
            );
            ui.add_space(14.0);
            ui.spacing_mut().button_padding = vec2(16.0, 8.0);
            for suggestion in SUGGESTIONS {
                if ui
                    .add_enabled(
                        state.can_answer(),
                        Button::new(suggestion).corner_radius(18).fill(Palette::of(ui).page),
                    )
                    .clicked()
                {
                    state.ask(None, &[], suggestion);
                }
            }
        })
    });
}
