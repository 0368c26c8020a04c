//! Images, and the encoder that they and sources go through.

use clap::Args;
use lockstep::EngineBuilder;

use super::Given;

#[derive(Args)]
#[command(next_help_heading = "Images and encoders")]
pub struct EncoderFlags {
    /// The most images or frames in one request; 0 leaves the vision tower unloaded [default: 32]
    #[arg(long, value_name = "N")]
    pub max_images: Option<usize>,
    /// Scale down an image that would make more tokens than this, for a model that takes any size [default: 4096]
    #[arg(long, value_name = "N")]
    pub max_image_tokens: Option<usize>,
    /// The most patches or tokens that the encoder takes at once, unless one input has more [default: 8192]
    #[arg(long, value_name = "N")]
    encoder_batch_tokens: Option<usize>,
    /// Host memory for what the encoder has made of recent inputs [default: 0.25]
    #[arg(long, value_name = "GIB", allow_negative_numbers = true)]
    encoder_cache_space: Option<f64>,
}

impl EncoderFlags {
    pub fn apply(&self, builder: EngineBuilder) -> EngineBuilder {
        builder
            .given(self.max_images, EngineBuilder::max_images)
            .given(self.max_image_tokens, EngineBuilder::max_image_tokens)
            .given(self.encoder_batch_tokens, EngineBuilder::encoder_batch_tokens)
            .given(self.encoder_cache_space, EngineBuilder::encoder_cache_space)
    }
}
