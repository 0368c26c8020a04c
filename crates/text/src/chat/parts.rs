//! Images and videos are marks in a message's string until the last moment, so that nothing else has two forms of
//! content to handle.

use serde_json::{Value, json};

/// Stands for an image in a message's content. Its two ends differ, so that no text can borrow one for another mark.
pub const IMAGE_MARK: &str = "\u{f8fd}image-here\u{f8fe}";
/// Stands for a video in a message's content.
pub const VIDEO_MARK: &str = "\u{f8fd}video-here\u{f8fe}";

/// Turns each content that has marks, or with `all` each that is a string, into transformers' list of parts.
pub(super) fn listed(mut messages: Vec<Value>, all: bool) -> Vec<Value> {
    for content in messages.iter_mut().filter_map(|message| message.get_mut("content")) {
        if let Some(text) =
            content.as_str().filter(|text| all || text.contains(IMAGE_MARK) || text.contains(VIDEO_MARK))
        {
            *content = parts(text).into();
        }
    }
    messages
}

fn parts(content: &str) -> Vec<Value> {
    let mut parts = Vec::new();
    for (images, run) in content.split(IMAGE_MARK).enumerate() {
        parts.extend((images > 0).then(|| json!({"type": "image"})));
        for (videos, text) in run.split(VIDEO_MARK).enumerate() {
            parts.extend((videos > 0).then(|| json!({"type": "video"})));
            // Templates look at the first part, so even an empty message has one.
            parts.extend((!text.is_empty() || content.is_empty()).then(|| json!({"type": "text", "text": text})));
        }
    }
    parts
}
