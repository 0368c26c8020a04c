//! One message, with its buttons.

use eframe::egui::{
    Align, Button, Frame, Grid, Id, Label, Layout, Margin, Popup, PopupCloseBehavior, Rect, RichText, Ui, vec2,
};
use lucide_icons::Icon;

use super::{
    theme::{BODY, Palette},
    thumbnails::Thumbnails,
    widgets::{
        card, copy_button, flat, icon, icon_button, note, primary, progress, sentence, small, strong, writing_box,
    },
};
use crate::{
    chat::{Ending, Message, MessageId, Record},
    markdown::Document,
    models::catalog::display_name,
    reply::Live,
};

/// What is kept of a message between frames.
#[derive(Default)]
pub struct View {
    text: Document,
    reasoning: Document,
    images: Thumbnails,
    /// Until the user says, thinking is open only while it is being written.
    shows_reasoning: Option<bool>,
}

pub struct Context<'a> {
    pub versions: &'a [MessageId],
    pub live: Option<&'a Live>,
    /// What would answer, if anything would.
    pub model: Option<&'a str>,
    pub starts_context: bool,
    pub editing: Option<&'a mut String>,
}

pub enum Action {
    Edit,
    CancelEdit,
    Resend,
    Regenerate { as_recorded: bool },
    Show(MessageId),
    IncludeAll,
}

pub fn show(ui: &mut Ui, message: &Message, view: &mut View, mut context: Context<'_>) -> Option<Action> {
    let divided = context.starts_context.then(|| divider(ui)).flatten();
    view.images.show_sent(ui, &message.images);
    let action = match (&message.reply, context.editing.take()) {
        (Some(record), _) => reply(ui, message, record, view, &context),
        (None, Some(text)) => editor(ui, text, context.model.is_some()),
        (None, None) => question(ui, message, &context),
    };
    ui.add_space(10.0);
    action.or(divided)
}

fn editor_id() -> Id {
    Id::unique("editor")
}

fn divider(ui: &mut Ui) -> Option<Action> {
    ui.separator();
    let row = ui.horizontal(|ui| {
        note(ui, "The model no longer sees the messages above.");
        ui.link(RichText::new("Include them again").small()).clicked()
    });
    row.inner.then_some(Action::IncludeAll)
}

fn question(ui: &mut Ui, message: &Message, context: &Context<'_>) -> Option<Action> {
    let (palette, widest) = (Palette::of(ui), ui.available_width() * 0.8);
    let text =
        ui.painter().layout(message.text.clone(), eframe::egui::FontId::proportional(BODY), palette.text, widest);
    if !message.text.is_empty() {
        ui.with_layout(Layout::right_to_left(Align::Min).with_main_wrap(false), |ui| {
            ui.set_max_height(text.size().y);
            Frame::new()
                .fill(palette.raised)
                .corner_radius(14)
                .inner_margin(Margin::symmetric(14, 9))
                .show(ui, |ui| ui.label(text));
        });
    }
    let buttons =
        ui.allocate_ui_with_layout(vec2(ui.available_width(), 28.0), Layout::right_to_left(Align::Center), |ui| {
            ui.spacing_mut().item_spacing.x = 0.0;
            let edit = icon_button(ui, Icon::Pencil, "Edit and resend").clicked();
            if edit {
                ui.memory_mut(|memory| memory.request_focus(editor_id()));
            }
            copy_button(ui, "Copy message", &message.text);
            versions(ui, message.id, context.versions).or(edit.then_some(Action::Edit))
        });
    buttons.inner
}

fn editor(ui: &mut Ui, text: &mut String, can_answer: bool) -> Option<Action> {
    card(ui, |ui| {
        let entered = writing_box(ui, editor_id(), text, "Edited message", "");
        let is_ready = can_answer && !text.trim().is_empty();
        let buttons =
            ui.allocate_ui_with_layout(vec2(ui.available_width(), 28.0), Layout::right_to_left(Align::Center), |ui| {
                let resend =
                    ui.add_enabled_ui(is_ready, |ui| primary(ui, "Resend").clicked()).inner || (entered && is_ready);
                let cancel = ui.button("Cancel").clicked();
                note(ui, "The earlier version is kept.");
                resend.then_some(Action::Resend).or(cancel.then_some(Action::CancelEdit))
            });
        buttons.inner
    })
}

fn reply(ui: &mut Ui, message: &Message, record: &Record, view: &mut View, context: &Context<'_>) -> Option<Action> {
    if !message.reasoning.is_empty() {
        thinking(ui, message, view, context.live.is_some() && message.text.is_empty());
    }
    view.text.show(ui, &message.text);
    if let Ending::Failed(cause) = &record.ending {
        ui.add(Label::new(RichText::new(sentence(cause)).color(Palette::of(ui).error)).wrap());
    }
    let buttons = ui.horizontal(|ui| {
        ui.spacing_mut().item_spacing.x = 0.0;
        if let Some(live) = context.live {
            under_way(ui, live, record);
            return None;
        }
        let version = versions(ui, message.id, context.versions);
        copy_button(ui, "Copy reply", &message.text);
        let again = ui
            .add_enabled_ui(context.model.is_some(), |ui| icon_button(ui, Icon::RefreshCw, "Regenerate").clicked())
            .inner;
        let details = Popup::from_toggle_button_response(&icon_button(ui, Icon::Info, "Details"));
        let same = details
            .close_behavior(PopupCloseBehavior::CloseOnClickOutside)
            .show(|ui| details_of(ui, record, context.model == Some(&record.model)));
        ui.add_space(8.0);
        ui.add(Label::new(small(ui, summary(record))).truncate());
        let as_recorded = same.is_some_and(|same| same.inner);
        version.or((again || as_recorded).then_some(Action::Regenerate { as_recorded }))
    });
    buttons.inner
}

fn thinking(ui: &mut Ui, message: &Message, view: &mut View, is_thinking: bool) {
    let (palette, is_open) = (Palette::of(ui), view.shows_reasoning.unwrap_or(is_thinking));
    let arrow = icon(if is_open { Icon::ChevronDown } else { Icon::ChevronRight }).size(14.0).color(palette.weak);
    let button =
        Button::new((arrow, RichText::new(if is_thinking { "Thinking…" } else { "Thoughts" }).color(palette.weak)));
    if flat(ui, button, false).accessible_name(if is_open { "Hide thinking" } else { "Show thinking" }).clicked() {
        view.shows_reasoning = Some(!is_open);
    }
    if is_open {
        let shown = Frame::new().inner_margin(Margin { left: 32, right: 0, top: 0, bottom: 4 }).show(ui, |ui| {
            ui.visuals_mut().override_text_color = Some(palette.weak);
            ui.push_id("reasoning", |ui| view.reasoning.show(ui, &message.reasoning));
        });
        let (left, rows) = (shown.response.rect.left() + 17.0, shown.response.rect.y_range());
        ui.painter().rect_filled(Rect::from_x_y_ranges(left..=left + 2.0, rows), 1.0, palette.border);
    }
}

fn under_way(ui: &mut Ui, live: &Live, record: &Record) {
    ui.set_min_height(28.0);
    let status = match (live.prefill(), record.tokens_per_second) {
        _ if live.is_waiting() => "Waiting for the model…".into(),
        (_, Some(rate)) => format!("{rate:.1} tokens/s"),
        (Some((done, total)), _) if done < total => {
            progress(ui, done as f32 / total as f32, 120.0, "Reading the chat");
            ui.add_space(10.0);
            format!("Reading the chat: {done} of {total} tokens")
        }
        _ => "Reading the chat…".into(),
    };
    note(ui, status);
}

fn summary(record: &Record) -> String {
    let ending = match record.ending {
        Ending::Unfinished => Some("Interrupted"),
        Ending::Stopped => Some("Stopped"),
        Ending::Length => Some("Reached its length limit"),
        Ending::ContextFull => Some("Ran out of room"),
        Ending::Complete | Ending::Failed(_) => None,
    };
    let model = Some(display_name(&record.model)).filter(|name| !name.is_empty());
    let rate = record.tokens_per_second.map(|rate| format!("{rate:.1} tokens/s"));
    [ending, model, rate.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// Returns whether the user wants the reply made again.
fn details_of(ui: &mut Ui, record: &Record, has_its_model: bool) -> bool {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string()).filter(|text| !text.is_empty())
    }
    let settings = &record.settings;
    let facts = [
        ("Model", text(Some(&record.model))),
        ("Ran on", text(Some(&record.device))),
        ("Fingerprint", record.fingerprint.clone()),
        ("Seed", text(settings.seed)),
        ("Temperature", text(settings.temperature)),
        ("Top-p", text(settings.top_p)),
        ("Top-k", text(settings.top_k.filter(|&k| k > 0))),
        ("Min-p", text(settings.min_p.filter(|&p| p > 0.0))),
        ("Repetition penalty", text(settings.repetition_penalty.filter(|&penalty| penalty != 1.0))),
        ("Length limit", text(settings.max_tokens)),
        ("Thinking", text(settings.thinking.map(|on| if on { "on" } else { "off" }))),
        ("System prompt", text(Some(crate::chat::title_of(&settings.system)))),
        ("Messages left out", text(Some(record.left_out).filter(|&count| count > 0))),
        ("Tokens", Some(format!("{} read, {} written", record.prompt_tokens, record.tokens))),
        ("First token", record.first_token_seconds.map(|seconds| format!("after {seconds:.2} s"))),
    ];
    let shown = Frame::new().inner_margin(8).show(ui, |ui| {
        ui.set_max_width(420.0);
        (ui.spacing_mut().item_spacing, ui.spacing_mut().button_padding) = (vec2(8.0, 8.0), vec2(10.0, 5.0));
        ui.label(strong("How this reply was made"));
        Grid::new("details").spacing([18.0, 3.0]).min_row_height(18.0).max_col_width(290.0).show(ui, |ui| {
            for (name, value) in facts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
                ui.label(small(ui, name));
                ui.add(Label::new(RichText::new(value).small()).wrap());
                ui.end_row();
            }
        });
        let again =
            ui.add_enabled(has_its_model, Button::new("Regenerate with this seed and these settings")).clicked();
        let promise = match record.fingerprint {
            _ if !has_its_model => "Choose that model first.",
            Some(_) => "With exact replies on, it comes out the same on any device.",
            None => "On the same device, it comes out the same.",
        };
        note(ui, promise);
        again
    });
    shown.inner
}

fn versions(ui: &mut Ui, id: MessageId, all: &[MessageId]) -> Option<Action> {
    let index = all.iter().position(|&version| version == id).filter(|_| all.len() > 1)?;
    let mut arrows = [
        (Icon::ChevronLeft, "Previous version", index.checked_sub(1)),
        (Icon::ChevronRight, "Next version", Some(index + 1)),
    ];
    if ui.layout().prefer_right_to_left() {
        arrows.reverse();
    }
    let arrow = |ui: &mut Ui, (symbol, name, target): (Icon, &str, Option<usize>)| {
        let target = target.and_then(|target| all.get(target));
        let clicked = ui.add_enabled_ui(target.is_some(), |ui| icon_button(ui, symbol, name).clicked()).inner;
        target.filter(|_| clicked)
    };
    let first = arrow(ui, arrows[0]);
    ui.label(small(ui, format!("{} / {}", index + 1, all.len())));
    first.or(arrow(ui, arrows[1])).copied().map(Action::Show)
}
