//! The pieces that screens share. Each control has a name for screen readers, whatever it shows.

use std::time::Duration;

use eframe::egui::{
    Align, Button, Color32, CornerRadius, Event, FontId, Frame, Id, ImeEvent, Key, KeyboardShortcut, Label, Layout,
    Margin, Modifiers, ProgressBar, Response, RichText, ScrollArea, Stroke, TextEdit, Ui, UiBuilder, Vec2,
    text::{CCursor, CCursorRange},
    vec2,
};
use lucide_icons::Icon;

use super::{
    fonts::icons,
    theme::{BODY, Palette, SMALL, bold},
};

/// Longer lines are hard to read.
const COLUMN_WIDTH: f32 = 760.0;
const COPIED_SECONDS: f64 = 1.5;

pub fn icon(icon: Icon) -> RichText {
    RichText::new(icon.unicode()).font(FontId::new(16.0, icons()))
}

pub fn strong(text: impl Into<String>) -> RichText {
    RichText::new(text).family(bold())
}

pub fn small(ui: &Ui, text: impl Into<String>) -> RichText {
    RichText::new(text).size(SMALL).color(Palette::of(ui).weak)
}

pub fn note(ui: &mut Ui, text: impl Into<String>) {
    ui.add(Label::new(small(ui, text)).wrap());
}

/// A button that has a background only under the pointer, the focus or the selection.
pub fn flat<'a>(ui: &mut Ui, button: Button<'a>, selected: bool) -> Response {
    let hover = Palette::of(ui).hover;
    let scoped = ui.scope(|ui| {
        let widgets = &mut ui.visuals_mut().widgets;
        widgets.inactive.weak_bg_fill = if selected { hover } else { Color32::TRANSPARENT };
        (widgets.inactive.bg_stroke.color, widgets.hovered.bg_stroke.color) =
            (Color32::TRANSPARENT, Color32::TRANSPARENT);
        ui.add(button)
    });
    scoped.inner
}

pub fn icon_button(ui: &mut Ui, symbol: Icon, name: &str) -> Response {
    let padding = std::mem::replace(&mut ui.spacing_mut().button_padding, Vec2::splat(6.0));
    let response = flat(ui, Button::new(icon(symbol).color(Palette::of(ui).weak)), false);
    ui.spacing_mut().button_padding = padding;
    response.accessible_name(name).on_hover_text(name)
}

/// The one thing to do next.
pub fn primary(ui: &mut Ui, text: impl Into<RichText>) -> Response {
    let response =
        ui.add(Button::new(text.into().color(Color32::WHITE)).fill(Palette::of(ui).accent).stroke(Stroke::NONE));
    focus_ring(ui, &response, 6.0);
    response
}

fn focus_ring(ui: &Ui, response: &Response, radius: f32) {
    if response.has_focus() {
        ui.painter().rect_stroke(
            response.rect.expand(2.0),
            radius + 2.0,
            (1.5, Palette::of(ui).link),
            eframe::egui::StrokeKind::Outside,
        );
    }
}

pub fn copy_button(ui: &mut Ui, name: &str, text: &str) {
    let (id, now) = (ui.next_auto_id().with("copied"), ui.input(|input| input.time));
    let left = ui.data(|data| data.get_temp::<f64>(id)).map_or(0.0, |until| until - now);
    if left > 0.0 {
        ui.ctx().request_repaint_after(Duration::from_secs_f64(left));
    }
    if icon_button(ui, if left > 0.0 { Icon::Check } else { Icon::Copy }, name).clicked() {
        ui.ctx().copy_text(text.into());
        ui.data_mut(|data| data.insert_temp(id, now + COPIED_SECONDS));
    }
}

/// A row with a title, a line about it and a switch.
pub fn switch(ui: &mut Ui, on: &mut bool, title: &str, about: &str) {
    let toggle = |ui: &mut Ui| {
        let (rect, mut response) = ui.allocate_exact_size(vec2(38.0, 22.0), eframe::egui::Sense::click());
        if response.clicked() {
            *on = !*on;
            response.mark_changed();
        }
        response.widget_info(|| {
            eframe::egui::WidgetInfo::selected(eframe::egui::accesskit::Role::Switch, true, *on, title)
        });
        let (palette, share) = (Palette::of(ui), ui.ctx().animate_bool_responsive(response.id, *on));
        ui.painter().rect_filled(rect, 11.0, palette.weak.gamma_multiply(0.55).lerp_to_gamma(palette.accent, share));
        ui.painter().circle_filled(rect.left_center() + vec2(11.0 + 16.0 * share, 0.0), 8.0, Color32::WHITE);
        focus_ring(ui, &response, 11.0);
    };
    row(ui, |ui| titled(ui, title, about), toggle);
}

pub fn titled(ui: &mut Ui, title: &str, about: &str) {
    ui.add(Label::new(strong(title)).truncate());
    note(ui, about);
}

/// Controls at the right, in reverse order, and text in the width that they leave.
pub fn row(ui: &mut Ui, text: impl FnOnce(&mut Ui), controls: impl FnOnce(&mut Ui)) {
    ui.allocate_ui_with_layout(vec2(ui.available_width(), 38.0), Layout::right_to_left(Align::Center), |ui| {
        controls(ui);
        ui.with_layout(Layout::top_down(Align::Min), |ui| {
            ui.spacing_mut().item_spacing.y = 2.0;
            text(ui);
        });
    });
}

pub fn card<T>(ui: &mut Ui, contents: impl FnOnce(&mut Ui) -> T) -> T {
    tinted_card(ui, None, contents)
}

pub fn tinted_card<T>(ui: &mut Ui, tint: Option<Color32>, contents: impl FnOnce(&mut Ui) -> T) -> T {
    let palette = Palette::of(ui);
    let (fill, edge) =
        tint.map_or((palette.page, palette.border), |tint| (tint.gamma_multiply(0.07), tint.gamma_multiply(0.5)));
    let frame = Frame::new()
        .fill(fill)
        .stroke(Stroke::new(1.0, edge))
        .corner_radius(10)
        .inner_margin(Margin::symmetric(14, 12));
    let shown = frame.show(ui, |ui| {
        ui.set_width(ui.available_width());
        contents(ui)
    });
    shown.inner
}

pub fn section(ui: &mut Ui, title: &str) {
    ui.add_space(16.0);
    ui.label(strong(title).size(BODY + 1.0));
}

/// Centred, at a width for reading.
pub fn column<T>(ui: &mut Ui, contents: impl FnOnce(&mut Ui) -> T) -> T {
    let area = ui.available_rect_before_wrap();
    let margin = ((area.width() - COLUMN_WIDTH) / 2.0).max(18.0).round();
    ui.scope_builder(UiBuilder::new().max_rect(area.shrink2(vec2(margin, 0.0))), contents).inner
}

pub fn page(ui: &mut Ui, title: &str, contents: impl FnOnce(&mut Ui)) {
    ScrollArea::vertical().id_salt(title).auto_shrink(false).show(ui, |ui| {
        column(ui, |ui| {
            ui.add_space(22.0);
            ui.heading(title);
            contents(ui);
            ui.add_space(28.0);
        })
    });
}

pub fn progress(ui: &mut Ui, share: f32, width: f32, name: &str) -> Response {
    let bar = ProgressBar::new(share).desired_width(width).desired_height(5.0).corner_radius(CornerRadius::same(3));
    ui.add(bar.fill(Palette::of(ui).accent)).accessible_name(name)
}

pub fn field<'a>(text: &'a mut String, hint: &str) -> TextEdit<'a> {
    TextEdit::singleline(text).hint_text(hint.to_owned()).margin(Margin::symmetric(9, 6)).desired_width(f32::INFINITY)
}

/// So that typing replaces what is there.
pub fn focus_and_select(field: &Response, text: &str) {
    let mut state = TextEdit::load_state(&field.ctx, field.id).unwrap_or_default();
    state.cursor.set_char_range(Some(CCursorRange::two(CCursor::new(0), CCursor::new(text.chars().count()))));
    state.store(&field.ctx, field.id);
    field.request_focus();
}

/// A box of several lines with no frame. Returns whether Enter was pressed in it; Shift+Enter starts a new line.
pub fn writing_box(ui: &mut Ui, id: Id, text: &mut String, name: &str, hint: &str) -> bool {
    let entered = ui.memory(|memory| memory.has_focus(id))
        && !is_composing(ui, id)
        && ui.input_mut(|input| !input.modifiers.shift && input.consume_key(Modifiers::NONE, Key::Enter));
    let edit =
        TextEdit::multiline(text).id(id).hint_text(hint.to_owned()).font(FontId::proportional(BODY)).frame(Frame::NONE);
    let edit = edit
        .desired_rows(1)
        .desired_width(f32::INFINITY)
        .return_key(KeyboardShortcut::new(Modifiers::SHIFT, Key::Enter));
    let tallest = ui.ctx().content_rect().height() * 0.35;
    ScrollArea::vertical()
        .id_salt(id)
        .min_scrolled_height(tallest)
        .max_height(tallest)
        .show(ui, |ui| ui.add(edit).accessible_name(name));
    entered
}

/// While an input method is at work, and as it finishes, Enter is meant for it.
fn is_composing(ui: &Ui, id: Id) -> bool {
    let latest = ui.input(|input| {
        input.events.iter().rev().find_map(|event| match event {
            Event::Ime(ImeEvent::Preedit { text, .. }) => Some(!text.is_empty()),
            Event::Ime(ImeEvent::Commit(_)) => Some(false),
            _ => None,
        })
    });
    ui.data_mut(|data| {
        let composing = data.get_temp_mut_or_default::<bool>(id.with("composing"));
        std::mem::replace(composing, latest.unwrap_or(*composing)) || *composing
    })
}

/// As shops and download pages write it.
pub fn size(bytes: u64) -> String {
    match bytes as f64 / 1e6 {
        megabytes if megabytes < 1000.0 => format!("{megabytes:.0} MB"),
        megabytes => format!("{:.1} GB", megabytes / 1e3),
    }
}

/// The library's messages are clauses.
pub fn sentence(clause: &str) -> String {
    let (first, rest) = clause.split_at(clause.ceil_char_boundary(1));
    let is_word = clause.split(' ').next().is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()));
    format!("{}{}.", if is_word { first.to_uppercase() } else { first.into() }, rest.trim_end_matches('.'))
}
