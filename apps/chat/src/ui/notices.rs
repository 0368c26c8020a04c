//! What has gone wrong or needs a decision, and what can be done about it.

use eframe::egui::{Label, Ui};
use lockstep::{Device, ErrorKind};
use lucide_icons::Icon;

use super::{
    Screen,
    composer::Composer,
    models::download_progress,
    theme::Palette,
    widgets::{card, column, icon_button, note, primary, row, sentence, strong, tinted_card, titled},
};
use crate::{
    chat::Ending,
    models::{Status, catalog::display_name},
    state::State,
    store::OpenError,
};

/// Above every screen.
pub fn problems(ui: &mut Ui, state: &mut State) {
    if state.unopened.is_none() && state.problems.is_empty() {
        return;
    }
    ui.add_space(10.0);
    column(ui, |ui| {
        let mut afresh = false;
        if let Some(error) = &state.unopened {
            tinted_card(ui, Some(Palette::of(ui).warning), |ui| {
                let about = format!(
                    "{} cannot be opened: {error}. The file has not been changed. Chats that you have now are lost when you close the app or start again.",
                    state.path.display()
                );
                row(
                    ui,
                    |ui| titled(ui, "Chats are not being saved", &about),
                    |ui| {
                        afresh = matches!(error, OpenError::Damaged(_))
                            && ui.button("Set it aside and start again").clicked();
                    },
                );
            });
        }
        if afresh {
            state.start_afresh();
        }
        state.problems.retain(|problem| {
            let (mut dismissed, (what, why)) = (false, problem.split_once(": ").unwrap_or((problem, "")));
            tinted_card(ui, Some(Palette::of(ui).error), |ui| {
                row(
                    ui,
                    |ui| titled(ui, what, &sentence(why)),
                    |ui| dismissed = icon_button(ui, Icon::X, "Dismiss").clicked(),
                );
            });
            !dismissed
        });
    });
}

pub fn about_the_model(ui: &mut Ui, state: &mut State, screen: &mut Screen) {
    let model = state.models.chosen.clone().unwrap_or_default();
    match &state.models.status {
        _ if state.preferences.use_remote => {}
        Status::Ready(_) => {}
        Status::Loading(_) => card(ui, |ui| {
            titled(
                ui,
                &format!("Loading {}…", display_name(&model)),
                "You can ask now. The answer starts when it is ready.",
            )
        }),
        Status::Downloading => card(ui, |ui| {
            titled(
                ui,
                &format!("Downloading {}", display_name(&model)),
                "This is needed only once. You can ask now, and the answer starts when it is ready.",
            );
            state.models.downloads.get(&model).into_iter().for_each(|download| download_progress(ui, download));
        }),
        Status::Idle => card(ui, |ui| {
            row(
                ui,
                |ui| titled(ui, "No model is loaded", "Choose one to go on."),
                |ui| {
                    if primary(ui, "Choose a model").clicked() {
                        *screen = Screen::Models;
                    }
                },
            )
        }),
        Status::Failed(_) => failed_load(ui, state, screen),
    }
}

pub fn failed_load(ui: &mut Ui, state: &mut State, screen: &mut Screen) {
    let (Status::Failed(error), Some(model)) = (&state.models.status, state.models.chosen.clone()) else { return };
    let (kind, message) = (error.kind, error.to_string());
    // What follows a semicolon may be advice for the command line.
    let cause: Vec<_> = message
        .split("; ")
        .enumerate()
        .filter(|(index, part)| *index == 0 || !(part.contains("--") || part.contains("`lockstep")))
        .map(|(_, part)| part)
        .collect();
    let advice = match kind {
        ErrorKind::OutOfMemory | ErrorKind::InvalidSettings => {
            "Close other programs, or choose a smaller model or another device."
        }
        ErrorKind::Device | ErrorKind::Stopped => "Update the graphics driver, or use the processor instead.",
        ErrorKind::Download => "Check the name and your connection. What has been downloaded is kept.",
        _ => "Check that this is a whole model in a supported format, or choose one from the list.",
    };
    tinted_card(ui, Some(Palette::of(ui).error), |ui| {
        ui.add(Label::new(strong(format!("{} could not be loaded", display_name(&model)))).truncate());
        ui.add(Label::new(sentence(&cause.join("; "))).wrap());
        note(ui, advice);
        ui.horizontal_wrapped(|ui| {
            if ui.button("Try again").clicked() {
                state.choose(&model);
            }
            let is_on_gpu = state.models.device().is_none_or(|info| info.device != Device::Cpu);
            if is_on_gpu
                && !matches!(kind, ErrorKind::Download | ErrorKind::Model)
                && ui.button("Use the processor").clicked()
            {
                state.preferences.device = Device::Cpu.to_string();
            }
            if *screen != Screen::Models && ui.button("Choose another model").clicked() {
                *screen = Screen::Models;
            }
        });
    });
}

/// Nothing is ever left out until the user has chosen that.
pub fn about_the_context(ui: &mut Ui, state: &mut State, composer: &mut Composer) {
    let is_full =
        |last: &&crate::chat::Message| last.reply.as_ref().is_some_and(|record| record.ending == Ending::ContextFull);
    let Some(last) = state.chat.last().filter(is_full).cloned() else { return };
    let shorter = state.shorter_context();
    let about = match shorter {
        Some(_) => "It can go on without the oldest messages. They stay here for you to read.",
        None => "Even the last message and its reply do not fit. Ask for less, or choose a model that holds more.",
    };
    tinted_card(ui, Some(Palette::of(ui).warning), |ui| {
        titled(ui, "This chat is longer than the model can hold", about);
        ui.horizontal_wrapped(|ui| {
            if shorter.is_some() && state.can_answer() && primary(ui, "Leave out the oldest messages").clicked() {
                state.chat.context_from = shorter;
                state.save_chat();
                state.regenerate(last.id, false);
            }
            if ui.button("Start a new chat").clicked() {
                let question = last.parent.and_then(|id| state.chat.get(id));
                composer.offer(question.map(|question| question.text.clone()).unwrap_or_default());
                state.attached.extend(question.iter().flat_map(|question| question.images.clone()));
                let settings = state.chat.settings.clone();
                state.new_chat();
                state.chat.settings = settings;
            }
        });
    });
}
