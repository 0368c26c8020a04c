//! A model's encoder: what the user asked of it, and the sizes that it gets on a device.

use lockstep_core::{Device, Limits, PAGE_TOKENS, Pools, Program, StateKind, scheduler};
use lockstep_models::Intake;

use crate::Error;

const DEFAULT_BATCH_TOKENS: usize = 8192;
/// Each input of a batch ends inside a page, and this many can before the batch is short of pages.
const SPARE_PAGES: usize = 256;
const MOST_IMAGES: usize = 4096;
const MOST_IMAGE_TOKENS: usize = 1 << 16;
const MOST_CACHE_GIB: f64 = 1024.0;

/// What the user asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted {
    pub max_images: usize,
    pub max_image_tokens: usize,
    pub batch_tokens: Option<usize>,
    pub cache_gib: f64,
}

impl Default for Wanted {
    fn default() -> Self {
        Wanted { max_images: 32, max_image_tokens: 4096, batch_tokens: None, cache_gib: 0.25 }
    }
}

impl Wanted {
    pub fn check(&self) -> Result<(), Error> {
        let Wanted { max_images, max_image_tokens, batch_tokens, cache_gib } = *self;
        Err(Error::settings(match batch_tokens {
            Some(0) => "--encoder-batch-tokens must be at least 1".into(),
            _ if max_images > MOST_IMAGES => format!("--max-images is {max_images}, and the limit is {MOST_IMAGES}"),
            _ if !(1..=MOST_IMAGE_TOKENS).contains(&max_image_tokens) => {
                format!("--max-image-tokens is {max_image_tokens}, and must be from 1 to {MOST_IMAGE_TOKENS}")
            }
            _ if !(0.0..=MOST_CACHE_GIB).contains(&cache_gib) => {
                format!("--encoder-cache-space is {cache_gib}, and must be from 0 to {MOST_CACHE_GIB} GiB")
            }
            _ => return Ok(()),
        }))
    }

    /// A batch has room for the longest input, unless the device has not. A sequence has at most `context` tokens.
    pub fn fit(
        &self,
        device: &dyn Device,
        program: &Program,
        intake: &Intake,
        context: usize,
    ) -> Result<Limits, Error> {
        let (ceiling, merged) = (device.capacity(program).ceiling, program.merged_rows());
        let longest = match intake {
            Intake::Images(vision) => vision.longest(self.max_image_tokens.min(context)),
            Intake::Source(source) => source.longest.min(context),
            Intake::Text | Intake::Embedding(_) => context,
        };
        let most_pages = ceiling.pages[StateKind::Full];
        let most = ceiling
            .step_tokens
            .min(ceiling.step_draws.saturating_mul(merged))
            .min(most_pages.saturating_mul(PAGE_TOKENS));
        if let Some(tokens) = self.batch_tokens.filter(|&tokens| tokens > most) {
            return Err(Error::settings(format!(
                "--encoder-batch-tokens is {tokens}, but this device allows at most {most}"
            )));
        }
        let step_draws = (self.batch_tokens.unwrap_or(DEFAULT_BATCH_TOKENS).max(longest).min(most) / merged).max(1);
        let step_tokens = step_draws * merged;
        let pages = Pools::full((step_tokens.div_ceil(PAGE_TOKENS) + SPARE_PAGES.min(step_draws)).min(most_pages));
        Ok(Limits { step_tokens, step_draws, context: longest.min(step_tokens).min(ceiling.context), pages })
    }

    pub fn for_scheduler(&self, program: &Program, limits: Limits) -> scheduler::Encoder {
        let cache_bytes = (self.cache_gib * f64::from(1 << 30)) as usize;
        scheduler::Encoder { limits, stops: program.stops(), merged_rows: program.merged_rows(), cache_bytes }
    }
}
