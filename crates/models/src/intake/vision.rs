//! How images take their places in a prompt. That follows from their sizes alone, so a prompt is measured before any
//! of them is decoded.

use std::{fmt::Debug, path::Path};

use lockstep_image::{Filter, Picture, Size};
use serde_json::json;

use super::{Patching, Tile};
use crate::{Error, config::Config};

/// One family's way with images. `most_tokens` bounds a tile, in a family whose tiles are of any size.
pub trait Vision: Debug + Send + Sync {
    /// The most patches in a tile.
    fn longest(&self, most_tokens: usize) -> usize;

    /// For an image of this size.
    fn image(&self, size: Size, most_tokens: usize) -> Result<Layout, String>;

    /// For this many frames, `rate` to a second, of which the first has this size.
    fn video(&self, size: Size, frames: usize, rate: f64, most_tokens: usize) -> Result<Layout, String>;

    /// Whether its chat templates tell a video from an image.
    fn has_video_parts(&self) -> bool;

    /// How its tiles become rows.
    fn patching(&self) -> &Patching;

    /// The tiles of an image, or of a video's next [`frames`](Patching::frames).
    fn cut(&self, layout: &Layout, frames: Vec<Picture>) -> Vec<Tile>;
}

/// What an image or a video comes to.
#[derive(Clone, Debug)]
pub struct Layout {
    /// What a chat template writes for it.
    pub slot: &'static str,
    /// What replaces that, with one `place` for each tile.
    pub text: String,
    /// The token that holds a place.
    pub place: &'static str,
    /// What it is resized to.
    pub size: Size,
    /// How many there are.
    pub tiles: usize,
    /// The tokens of each.
    pub outputs: usize,
    /// See [`Input::columns`](lockstep_core::scheduler::Input::columns).
    pub columns: Option<usize>,
}

/// A checkpoint's settings for preparing images.
pub struct Processor {
    pub images: Config,
    pub videos: Option<Config>,
}

impl Processor {
    /// Each is a section of one file, or in older checkpoints has a file of its own.
    pub fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let both = Config::read_if_present(&folder.join("processor_config.json"))?;
        let read =
            |section: &str, file: &str| match both.as_ref().map(|both| both.section(section)).transpose()?.flatten() {
                None => Config::read_if_present(&folder.join(file)),
                found => Ok(found),
            };
        let Some(images) = read("image_processor", "preprocessor_config.json")? else { return Ok(None) };
        ["do_resize", "do_rescale", "do_normalize"]
            .iter()
            .try_for_each(|key| images.allow_only(key, &[json!(true)]))?;
        Ok(Some(Processor { images, videos: read("video_processor", "video_preprocessor_config.json")? }))
    }

    /// The numbers are Pillow's.
    pub fn filter(&self, usual: Filter) -> Result<Filter, Error> {
        match self.images.optional::<u32>("resample")? {
            None => Ok(usual),
            Some(1) => Ok(Filter::Lanczos),
            Some(2) => Ok(Filter::Bilinear),
            Some(3) => Ok(Filter::Bicubic),
            Some(other) => Err(self.images.unsupported(format!("{other} for `resample`"), "1, 2 and 3")),
        }
    }
}
