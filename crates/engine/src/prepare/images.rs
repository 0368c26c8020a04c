//! A chat's images and videos. They are counted, measured and given their places in the prompt from their headers
//! alone. Only a request that has passed every other check has them decoded.

use std::{iter::repeat_n, sync::Arc};

use lockstep_core::{
    Row, Turn,
    scheduler::{Content, Input},
};
use lockstep_models::{Intake, Layout, Tile, Vision};
use lockstep_text::{IMAGE_MARK, VIDEO_MARK};

use super::Preparer;
use crate::{Error, ErrorKind, Image, Message, image::Media, queue::Place};

/// Of all the images of a request, as they come. It bounds the time that decoding takes.
const MAX_PIXELS: usize = 256_000_000;
/// A file of a few bytes can become megabytes of tiles, so the bound on requests is no bound on memory.
pub(super) const MOST_HELD_MIB: usize = 2048;

/// An image or a video in a prompt.
pub(super) struct Placed {
    media: Media,
    layout: Layout,
    /// Of each tile, in tokens.
    starts: Vec<usize>,
}

fn refusal(message: impl ToString) -> Error {
    Error::invalid("messages", message)
}

fn misplaced(token: &str) -> Error {
    refusal(format!(
        "the images have no clear places in the prompt: a message spells {token}, which stands for one, or the chat template leaves one out"
    ))
}

/// A rendered chat, with each slot replaced by its layout's text.
pub(super) fn with_tiles(text: String, media: &[Placed]) -> Result<String, Error> {
    let (mut done, mut rest) = (String::new(), &*text);
    for Placed { layout, .. } in media {
        let (before, after) = rest.split_once(layout.slot).ok_or_else(|| misplaced(layout.place))?;
        done.extend([before, &layout.text]);
        rest = after;
    }
    Ok(done + rest)
}

impl Preparer {
    pub(super) fn lay_out(&self, messages: &[Message]) -> Result<Vec<Placed>, Error> {
        for message in messages {
            if [IMAGE_MARK, VIDEO_MARK].iter().any(|mark| message.text().contains(mark)) {
                return Err(refusal("a message has the private characters that stand for an image; leave them out"));
            }
            if !message.media.is_empty() && !["user", "tool"].contains(&&*message.role) {
                return Err(refusal(format!(
                    "a message of role {:?} has an image, and only a user's or a tool's may",
                    message.role
                )));
            }
        }
        let all = messages.iter().flat_map(|message| &message.media).map(|(_, media)| media);
        if all.clone().next().is_none() {
            return Ok(Vec::new());
        }
        let Intake::Images(vision) = &self.inputs.intake else {
            return Err(refusal(
                "this model reads no images; SmolVLM and Qwen3.5 do, from safetensors and unless --max-images is 0",
            ));
        };
        let sizes = all.clone().flat_map(|media| &media.frames).map(|frame| frame.0.size().area());
        match (sizes.clone().count(), sizes.sum::<usize>(), self.inputs.wanted.max_images) {
            (count, _, most) if count > most => {
                Err(refusal(format!("there are {count} images or frames, and --max-images is {most}")))
            }
            (_, pixels @ MAX_PIXELS.., _) => {
                Err(refusal(format!("the images have {pixels} pixels, and must have under {MAX_PIXELS} in all")))
            }
            _ => {
                let placed = |(number, media)| {
                    self.place(&**vision, media)
                        .map_err(|cause| refusal(cause).within(format_args!("image or video {number} of the chat")))
                };
                (1..).zip(all).map(placed).collect()
            }
        }
    }

    fn place(&self, vision: &dyn Vision, media: &Media) -> Result<Placed, String> {
        let size = media.frames.first().ok_or("a video has no frames")?.0.size();
        let within = |most| match media.rate {
            None => vision.image(size, most),
            Some(rate) if (1e-3..=1e3).contains(&rate) => vision.video(size, media.frames.len(), rate, most),
            Some(rate) => Err(format!("a video has {rate} frames a second, and must have from 0.001 to 1000")),
        };
        let mut layout = within(self.inputs.wanted.max_image_tokens)?;
        // An exact reply may not depend on what the device has room for.
        if layout.outputs > self.inputs.most_outputs && self.adaptable.fingerprint.is_none() {
            layout = within(self.inputs.most_outputs)?;
        }
        if layout.outputs > self.inputs.most_outputs {
            let (tokens, most) = (layout.outputs, self.inputs.most_outputs);
            return Err(format!(
                "an image makes {tokens} tokens at once, and there is room for {most}; make it smaller, or lower --max-image-tokens"
            ));
        }
        Ok(Placed { media: media.clone(), layout, starts: Vec::new() })
    }

    /// Repeats the token of each tile's place for all its outputs.
    pub(super) fn expand(&self, ids: Vec<u32>, media: &mut [Placed]) -> Result<Vec<u32>, Error> {
        let token = |Placed { layout, .. }: &Placed| match self.encode("messages", layout.place, false)?[..] {
            [id] => Ok(id),
            _ => Err(refusal(format!("the model's tokenizer has no token {}", layout.place))),
        };
        let places = media.iter().map(token).collect::<Result<Vec<_>, _>>()?;
        let (mut next, mut expanded) = (0, Vec::with_capacity(ids.len()));
        for id in ids {
            let mut count = 1;
            if let Some(kind) = places.iter().position(|&place| place == id) {
                let token = media[kind].layout.place;
                let Placed { layout, starts, .. } =
                    media.get_mut(next).filter(|_| places[next] == id).ok_or_else(|| misplaced(token))?;
                starts.push(expanded.len());
                (count, next) = (layout.outputs, next + usize::from(starts.len() == layout.tiles));
            }
            expanded.extend(repeat_n(id, count));
        }
        media.get(next).map_or(Ok(expanded), |left| Err(misplaced(left.layout.place)))
    }

    /// Decodes and resizes them, a few frames at a time.
    pub(super) fn cut(&self, media: Vec<Placed>) -> Result<Arc<[Input]>, Error> {
        let (Intake::Images(vision), false) = (&self.inputs.intake, media.is_empty()) else {
            return Ok(Arc::default());
        };
        let bytes = |Placed { media, layout, .. }: &Placed| 3 * layout.size.area() * media.frames.len();
        let crowded =
            |_| Error::new(ErrorKind::Overloaded, "too many images are waiting; send fewer, or try again shortly");
        let room: Arc<[Place]> =
            self.inputs.held.take(media.iter().map(bytes).sum::<usize>().div_ceil(1 << 20)).map_err(crowded)?.into();
        let (mut inputs, mut number) = (Vec::new(), 0);
        for Placed { media, layout, starts } in media {
            let mut decode = |frame: &Image| {
                number += 1;
                frame.0.decode().map_err(|cause| refusal(cause).within(format_args!("image {number} of the chat")))
            };
            let mut tiles = Vec::new();
            for frames in media.frames.chunks(vision.patching().frames) {
                tiles.extend(vision.cut(&layout, frames.iter().map(&mut decode).collect::<Result<_, _>>()?));
            }
            for (start, Tile { digest, content }) in starts.into_iter().zip(tiles) {
                let content = Arc::new(Counted { content, _room: room.clone() });
                inputs.push(Input { digest, start, outputs: layout.outputs, columns: layout.columns, content });
            }
        }
        Ok(inputs.into())
    }
}

/// A tile that counts as held for as long as it lives.
#[derive(Debug)]
struct Counted {
    content: Arc<dyn Content>,
    _room: Arc<[Place]>,
}

impl Content for Counted {
    fn rows(&self) -> Vec<Row> {
        self.content.rows()
    }

    fn turns(&self) -> Vec<Turn> {
        self.content.turns()
    }
}
