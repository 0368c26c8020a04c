//! Qwen3.5's vision tower. An image keeps its shape, and nearly its size, and is one tile. So is each pair of a video's
//! frames. Half of the rotary pairs turn by a patch's row and half by its column.

use std::sync::Arc;

use lockstep_core::{Activation, Heads, Rotary, Scoring, Sight};
use lockstep_image::{Filter, Picture, Size};
use serde_json::json;

use super::Encoded;
use crate::{
    Error, Intake, Layout, Tile, Vision,
    blocks::{Builder, Classic, Keys},
    checkpoint::Checkpoint,
    config::Config,
    intake::{Patches, Patching, Positions, Processor},
};

const IMAGE: &str = "<|image_pad|>";
const VIDEO: &str = "<|video_pad|>";
const FRAMED_VIDEO: &str = "<|vision_start|><|video_pad|><|vision_end|>";
const MOST_ASPECT: usize = 200;

pub fn tower(config: &Config, processor: &Processor, checkpoint: &mut Checkpoint) -> Encoded {
    let own = config.required("vision_config", Config::section)?.with(json!({"layer_norm_eps": 1e-6})).with_defaults(json!({
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "hidden_act": "gelu_pytorch_tanh",
        "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2, "num_position_embeddings": 2304,
    }));
    own.allow_only("deepstack_visual_indexes", &[json!([])])?;
    let stack = Classic::read(&own, Keys { layers: "depth", heads: "num_heads", ..Keys::USUAL })?;
    let [merge, frames] =
        ["spatial_merge_size", "temporal_patch_size"].map(|key| own.required(key, |own, key| own.within(key, 1..=16)));
    let (merge, frames, width) = (merge?, frames?, stack.sizes.width);
    let count = own.needed_size("num_position_embeddings")?;
    let table = checkpoint.numbers("visual.pos_embed.weight", &[count, width])?;
    let patching = Patching::read(
        &own,
        &processor.images,
        merge,
        frames,
        Positions::Stretched { table, side: count.isqrt(), width },
    )?;

    let mut m = Builder::encoder(checkpoint, stack.sizes, "visual.");
    let places = m.graph.given(patching.numbers(), width);
    let x = m.embed_patches("patch_embed.proj", patching.numbers())?;
    let mut x = m.graph.add(places, x)?;
    let scoring = Scoring { sight: Sight::Whole, ..Scoring::new(m.rotary(&rotary(&own, &stack.heads)?), stack.scale) };
    for layer in 0..stack.sizes.layers {
        m.enter(format!("visual.blocks.{layer}."));
        let h = m.layer_norm(x, "norm1")?;
        let qkv = m.project(h, &[("attn.qkv", 3 * width)], true)?;
        let h = stack.attend(&mut m, qkv, scoring)?;
        x = stack.add(&mut m, x, h, "attn.proj")?;

        let h = m.layer_norm(x, "norm2")?;
        x = stack.add_mlp(&mut m, x, h, ["mlp.linear_fc1", "mlp.linear_fc2"])?;
    }
    m.enter("visual.merger.");
    let h = m.layer_norm(x, "norm")?;
    let h = m.graph.merge(h, merge * merge)?;
    let h = m.project(h, &[("linear_fc1", merge * merge * width)], true)?;
    let h = m.graph.activate(h, Activation::NormalStep)?;
    m.project(
        h,
        &[("linear_fc2", config.required("text_config", Config::section)?.needed_size("hidden_size")?)],
        true,
    )?;

    let fitting = Fitting {
        filter: processor.filter(Filter::Bicubic)?,
        patching: Arc::new(patching),
        image_pixels: pixels(&processor.images)?,
        video_pixels: pixels(processor.videos.as_ref().unwrap_or(&processor.images))?,
    };
    Ok((Some(m.finish()), Intake::Images(Arc::new(fitting))))
}

fn rotary(config: &Config, heads: &Heads) -> Result<Rotary, Error> {
    let each = heads.key_width / 4;
    if !heads.key_width.is_multiple_of(4) || each > 32 {
        return Err(
            config.unsupported(format!("a vision head that is {} wide", heads.key_width), "multiples of 4 up to 128")
        );
    }
    let base = config.section("rope_parameters")?.map(|own| own.positive("rope_theta")).transpose()?.flatten();
    let frequency = |pair: usize| 1.0 / libm::pow(base.unwrap_or(10_000.0), (pair as f32 / each as f32).into()) as f32;
    let rows = (1 << each) - 1;
    Ok(Rotary {
        frequencies: (0..each).chain(0..each).map(frequency).collect(),
        scale: 1.0,
        axes: [rows, rows << each],
    })
}

/// The fewest and the most, over all frames.
fn pixels(processor: &Config) -> Result<[usize; 2], Error> {
    let size = processor.section("size")?.unwrap_or(processor.clone());
    let bound = |older, key| match processor.within(older, 1..=1 << 32)? {
        Some(pixels) => Ok(pixels),
        None => size.required(key, |size, key| size.within(key, 1..=1 << 32)),
    };
    Ok([bound("min_pixels", "shortest_edge")?, bound("max_pixels", "longest_edge")?])
}

#[derive(Debug)]
struct Fitting {
    patching: Arc<Patching>,
    filter: Filter,
    image_pixels: [usize; 2],
    video_pixels: [usize; 2],
}

impl Fitting {
    /// The nearest size of whole merged patches at which as many `frames` have from `fewest` to `most` pixels.
    fn fit(&self, size: Size, frames: usize, [fewest, most]: [usize; 2], most_tokens: usize) -> Result<Size, String> {
        if size.width.max(size.height) > MOST_ASPECT * size.width.min(size.height) {
            return Err(format!(
                "an image is {} by {} pixels, and no side may be over {MOST_ASPECT} times the other",
                size.width, size.height
            ));
        }
        let unit = self.patching.merged_side();
        let most = most.min(frames * most_tokens * unit * unit);
        let each = |units: &dyn Fn(f64) -> f64| {
            let [width, height] = [size.width, size.height].map(|side| units(side as f64) as usize * unit);
            Size { width, height }
        };
        let (pixels, fewest, unit) = ((frames * size.area()) as f64, fewest.min(most), unit as f64);
        let mut fitted = match each(&|side| (side / unit).round_ties_even()) {
            near if frames * near.area() > most => {
                each(&|side| (side / (pixels / most as f64).sqrt() / unit).floor().max(1.0))
            }
            near if frames * near.area() < fewest => {
                each(&|side| (side * (fewest as f64 / pixels).sqrt() / unit).ceil())
            }
            near => near,
        };
        // Rounding up, and giving each side a patch, can each pass the limit on tokens.
        let unit = unit as usize;
        while fitted.area() > most_tokens * unit * unit {
            *if fitted.width > fitted.height { &mut fitted.width } else { &mut fitted.height } -= unit;
        }
        Ok(fitted)
    }

    fn layout(&self, [slot, place]: [&'static str; 2], text: String, size: Size, tiles: usize) -> Layout {
        let unit = self.patching.merged_side();
        Layout {
            slot,
            place,
            text,
            size,
            tiles,
            outputs: size.area() / (unit * unit),
            columns: Some(size.width / unit),
        }
    }
}

impl Vision for Fitting {
    fn longest(&self, most_tokens: usize) -> usize {
        most_tokens * self.patching.merge.pow(2)
    }

    fn image(&self, size: Size, most_tokens: usize) -> Result<Layout, String> {
        Ok(self.layout([IMAGE; 2], IMAGE.into(), self.fit(size, 1, self.image_pixels, most_tokens)?, 1))
    }

    fn video(&self, size: Size, frames: usize, rate: f64, most_tokens: usize) -> Result<Layout, String> {
        let (each, scale) =
            (self.patching.frames, self.patching.merged_side() as f64 / size.width.min(size.height) as f64);
        let [width, height] = [size.width, size.height].map(|side| (side as f64 * scale.max(1.0)) as usize);
        let size = self.fit(Size { width, height }, frames.next_multiple_of(each), self.video_pixels, most_tokens)?;
        let seconds = |first: usize| (first as f64 / rate + ((first + each).min(frames) - 1) as f64 / rate) / 2.0;
        let text =
            (0..frames).step_by(each).map(|first| format!("<{:.1} seconds>{FRAMED_VIDEO}", seconds(first))).collect();
        Ok(self.layout([FRAMED_VIDEO, VIDEO], text, size, frames.div_ceil(each)))
    }

    fn patching(&self) -> &Patching {
        &self.patching
    }

    fn has_video_parts(&self) -> bool {
        true
    }

    fn cut(&self, layout: &Layout, frames: Vec<Picture>) -> Vec<Tile> {
        vec![Patches::tile(
            &self.patching,
            frames.into_iter().map(|frame| frame.resized(layout.size, self.filter)).collect(),
        )]
    }
}
