//! What a turn says and shows, in no protocol's terms.

use lockstep::{Image, Message};

use crate::{
    body::{TextOr, items},
    failure::Failure,
};

/// For a video that does not say.
const USUAL_FRAMES_PER_SECOND: f64 = 2.0;

pub(crate) enum Said {
    Text(String),
    Image(Image),
    /// With its frames a second.
    Video(Vec<Image>, Option<f64>),
}

impl<T> TextOr<T> {
    /// The string, or what `read` makes of each item.
    pub fn parts(self, path: &str, read: impl Fn(T, &str) -> Result<Said, Failure>) -> Result<Vec<Said>, Failure> {
        match self {
            TextOr::Text(text) => Ok(vec![Said::Text(text)]),
            TextOr::List(list) => items(list, path).map(|(item, path)| read(item, &path)).collect(),
        }
    }
}

/// Adds `parts` to a message, with a newline between two texts that follow each other.
pub(crate) fn filled(mut message: Message, parts: Vec<Said>) -> Message {
    let mut gap = "";
    for part in parts {
        (message, gap) = match part {
            Said::Text(text) => (message.with_text(gap).with_text(text), "\n"),
            Said::Image(image) => (message.with_image(image), ""),
            Said::Video(frames, rate) => (message.with_video(frames, rate.unwrap_or(USUAL_FRAMES_PER_SECOND)), ""),
        };
    }
    message
}
