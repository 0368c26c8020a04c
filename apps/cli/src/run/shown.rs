//! What the first message shows. The files are read before loading, so that a mistake in one costs no download.

use std::path::PathBuf;

use clap::Args;
use lockstep::{Image, Message};

use crate::Error;

#[derive(Args)]
#[command(next_help_heading = "Images and encoders")]
pub struct ShownFlags {
    /// A PNG, JPEG or WebP file to go before the prompt, or before a chat's first message; repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    image: Vec<PathBuf>,
    /// Take the images as the frames of one video, this many to a second
    #[arg(long, value_name = "RATE", requires = "image", allow_negative_numbers = true)]
    fps: Option<f64>,
}

#[derive(Clone, Default)]
pub struct Shown {
    pub images: Vec<Image>,
    /// Present if they are a video.
    pub fps: Option<f64>,
}

impl ShownFlags {
    pub fn read(&self) -> Result<Shown, Error> {
        Ok(Shown { images: self.image.iter().map(Image::open).collect::<Result<_, _>>()?, fps: self.fps })
    }
}

impl Shown {
    pub fn before(&self, text: &str) -> Message {
        let (message, images) = (Message::user(""), self.images.iter().cloned());
        match self.fps {
            Some(rate) => message.with_video(images, rate).with_text(text),
            None => images.fold(message, Message::with_image).with_text(text),
        }
    }
}
