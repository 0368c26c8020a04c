//! A reply from the engine in this process.

use lockstep::{Engine, ErrorKind, Event, FinishReason, Message, Request, Sampling};

use super::{Question, Signal, Turn};
use crate::chat::{Ending, Settings};

/// For models that suggest nothing. Small ones ramble when sampled from their whole distribution.
const TEMPERATURE: f32 = 0.7;
const TOP_P: f32 = 0.9;

pub(super) fn ask(
    engine: &Engine,
    question: Question,
    send: impl Fn(Signal) -> Result<(), Ending>,
) -> Result<Ending, Ending> {
    let (info, settings) = (engine.info(), filled(question.settings, &engine.info().default_sampling));
    let images: usize = question.turns.iter().map(|turn| turn.images.len()).sum();
    let request = request(question.turns, &settings, info.has_chat_template);
    send(Signal::Began {
        model: info.model.clone(),
        device: info.device.name.clone(),
        fingerprint: info.fingerprint.clone(),
        settings,
    })?;
    // The remedy is the same as for too many tokens.
    if (1..images).contains(&info.max_images) {
        return Ok(Ending::ContextFull);
    }
    let mut ending = Ending::Stopped;
    for event in engine.submit(request).map_err(failure)? {
        match event.map_err(failure)? {
            Event::Prefill(prefill) => send(Signal::Prefill(prefill.done, prefill.total))?,
            Event::Token(_) => send(Signal::Token)?,
            Event::Reasoning(more) => send(Signal::Reasoning(more))?,
            Event::Text(more) => send(Signal::Text(more))?,
            Event::Finished(finish) => {
                ending = match finish.reason {
                    FinishReason::Length if finish.prompt_tokens + finish.completion_tokens == info.max_model_len => {
                        Ending::ContextFull
                    }
                    FinishReason::Length => Ending::Length,
                    _ => Ending::Complete,
                }
            }
            _ => {}
        }
    }
    Ok(ending)
}

/// So that the record does not depend on the model's files staying as they are.
fn filled(given: Settings, model: &Sampling) -> Settings {
    Settings {
        temperature: given.temperature.or(model.temperature).or(Some(TEMPERATURE)),
        top_p: given.top_p.or(model.top_p).or(Some(if model.temperature.is_some() { 1.0 } else { TOP_P })),
        top_k: given.top_k.or(model.top_k).or(Some(0)),
        min_p: given.min_p.or(model.min_p).or(Some(0.0)),
        repetition_penalty: given.repetition_penalty.or(model.repetition_penalty).or(Some(1.0)),
        ..given
    }
}

fn request(turns: Vec<Turn>, settings: &Settings, has_template: bool) -> Request {
    let message = |Turn { role, images, text }: &Turn| {
        images
            .iter()
            .fold(Message::new(*role, ""), |message, shown| message.with_image(shown.image.clone()))
            .with_text(text)
    };
    // A script would lose the images, and the engine says why it cannot have them.
    let request = if has_template || turns.iter().any(|turn| !turn.images.is_empty()) {
        let chat = Request::chat(turns.iter().map(message));
        settings.thinking.into_iter().fold(chat, Request::thinking)
    } else {
        // Such a model only continues text, so it gets a script to continue.
        let script: String = turns.iter().map(|Turn { role, text, .. }| format!("{role}: {}\n", text.trim())).collect();
        Request::text(script + "assistant:").stop(["\nuser:"])
    };
    let mut sampling = Sampling::default();
    (sampling.temperature, sampling.top_p, sampling.top_k) = (settings.temperature, settings.top_p, settings.top_k);
    (sampling.min_p, sampling.repetition_penalty) = (settings.min_p, settings.repetition_penalty);
    let max_tokens = settings.max_tokens.map_or(usize::MAX, |tokens| tokens as usize);
    request.sampling(sampling).max_tokens(max_tokens).seed(settings.seed.unwrap_or(0).into())
}

fn failure(error: lockstep::Error) -> Ending {
    match error.kind() {
        ErrorKind::ContextLengthExceeded => Ending::ContextFull,
        _ => Ending::Failed(error.to_string()),
    }
}
