//! The panel for one chat's system prompt and sampling.

use std::ops::RangeInclusive;

use eframe::egui::{
    Align, Button, ComboBox, DragValue, Layout, Margin, ScrollArea, Slider, TextEdit, Ui, emath::Numeric,
};

use super::widgets::{note, strong};
use crate::{chat::Settings, state::State};

pub fn show(ui: &mut Ui, state: &mut State) {
    let before = state.chat.settings.clone();
    let settings = &mut state.chat.settings;
    ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        let label = ui.label(strong("System prompt"));
        let system = TextEdit::multiline(&mut settings.system).hint_text("How the model should behave in this chat");
        ui.add(system.desired_rows(5).desired_width(f32::INFINITY).margin(Margin::symmetric(9, 6)))
            .labelled_by(label.id);
        ui.add_space(10.0);
        ui.label(strong("Sampling"));
        note(ui, "What is not ticked is left to the model.");
        ui.spacing_mut().slider_width = ui.available_width();
        number(
            ui,
            &mut settings.temperature,
            "Temperature",
            "Higher is more varied. 0 always takes the likeliest word.",
            0.7,
            0.0..=2.0,
        );
        number(
            ui,
            &mut settings.top_p,
            "Top-p",
            "Considers only the likeliest words, up to this share.",
            0.9,
            0.0..=1.0,
        );
        number(ui, &mut settings.top_k, "Top-k", "Considers only this many words.", 40, 1..=200);
        number(
            ui,
            &mut settings.min_p,
            "Min-p",
            "Drops words less likely than this share of the likeliest.",
            0.05,
            0.0..=1.0,
        );
        number(
            ui,
            &mut settings.repetition_penalty,
            "Repetition penalty",
            "Above 1, discourages words that have come before.",
            1.1,
            1.0..=2.0,
        );
        number(ui, &mut settings.max_tokens, "Length limit", "The most tokens in a reply.", 512, 1..=1_000_000);
        number(ui, &mut settings.seed, "Seed", "The same seed gives the same reply.", 1, 0..=u32::MAX);
        thinking(ui, &mut settings.thinking);
        ui.add_space(8.0);
        let usual = Settings { system: settings.system.clone(), ..Settings::default() };
        if ui.add_enabled(*settings != usual, Button::new("Reset sampling")).clicked() {
            *settings = usual;
        }
    });
    if state.chat.settings != before {
        state.save_chat();
    }
}

/// A wide range gets no slider.
fn number<T: Numeric>(ui: &mut Ui, value: &mut Option<T>, name: &str, about: &str, first: T, range: RangeInclusive<T>) {
    let width = range.end().to_f64() - range.start().to_f64();
    ui.horizontal(|ui| {
        let mut is_set = value.is_some();
        if ui.checkbox(&mut is_set, name).on_hover_text(about).changed() {
            *value = is_set.then_some(first);
        }
        if let Some(value) = value {
            let typed =
                DragValue::new(value).range(range.clone()).speed(if T::INTEGRAL { 1.0 } else { 0.005 }).max_decimals(2);
            ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
                ui.add(typed).accessible_name(format!("{name} value"))
            });
        }
    });
    if let Some(value) = value.as_mut().filter(|_| width <= 200.0) {
        ui.add(Slider::new(value, range).show_value(false).max_decimals(2)).accessible_name(format!("{name} slider"));
    }
}

fn thinking(ui: &mut Ui, value: &mut Option<bool>) {
    let word = |value| match value {
        None => "Model's choice",
        Some(true) => "On",
        Some(false) => "Off",
    };
    let shown = *value;
    ui.horizontal(|ui| {
        let label = ui.label("Thinking").on_hover_text("Some models can reason before they answer.");
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            let options = |ui: &mut Ui| {
                [None, Some(true), Some(false)].map(|option| ui.selectable_value(value, option, word(option)))
            };
            ComboBox::from_id_salt("thinking")
                .selected_text(word(shown))
                .show_ui(ui, options)
                .response
                .labelled_by(label.id);
        });
    });
}
