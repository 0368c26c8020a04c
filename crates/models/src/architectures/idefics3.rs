//! The vision tower of SmolVLM and Idefics3, which is SigLIP's. An image is cut into square tiles, and shown once more
//! whole. Each is encoded by itself.

use std::sync::Arc;

use lockstep_core::Sight;
use lockstep_image::{Filter, Picture, Size};
use serde_json::json;

use super::Encoded;
use crate::{
    Intake, Layout, Tile, Vision,
    blocks::{Builder, Classic, Keys},
    checkpoint::Checkpoint,
    config::Config,
    intake::{Patches, Patching, Positions, Processor},
};

const PLACE: &str = "<image>";
const EDGE: &str = "<fake_token_around_image>";
/// Its tokenizer names no more rows or columns of tiles.
const MOST_TILES_A_SIDE: usize = 6;

pub fn tower(config: &Config, processor: &Processor, checkpoint: &mut Checkpoint) -> Encoded {
    let own = config.required("vision_config", Config::section)?.with_defaults(json!({
        "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16, "image_size": 224,
        "patch_size": 32, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
    }));
    let (stack, merge) = (Classic::read(&own, Keys::USUAL)?, config.within("scale_factor", 1..=16)?.unwrap_or(2));
    let patching = Patching::read(&own, &processor.images, merge, 1, Positions::Indexed)?;
    let (side, patch) = (own.required("image_size", |own, key| own.within(key, 1..=4096))?, patching.side);
    let edge = |key| processor.images.required(key, Config::section)?.needed_size("longest_edge");
    let (longest, splits) = (edge("size")?, processor.images.optional("do_image_splitting")?.unwrap_or(true));
    if edge("max_image_size")? != side
        || side < patch
        || !(side / patch).is_multiple_of(merge)
        || longest > MOST_TILES_A_SIDE * side
    {
        let supported = format!(
            "up to {MOST_TILES_A_SIDE} tiles a side, each of the tower's `image_size` and of whole merged patches"
        );
        return Err(processor.images.unsupported("this `size` and `max_image_size`".into(), supported));
    }

    let mut m = Builder::encoder(checkpoint, stack.sizes, "vision_model.");
    let x = m.embed_patches("embeddings.patch_embedding", patching.numbers())?;
    let shape = [(side / patch).pow(2), stack.sizes.width];
    let table = m.checkpoint.unrounded("vision_model.embeddings.position_embedding.weight", &shape)?;
    let table = m.graph.weight(table);
    let (places, scoring) = (m.graph.embed_turns(table), stack.scoring(&mut m, Sight::Whole));
    let mut x = m.graph.add(x, places)?;
    for layer in 0..stack.sizes.layers {
        m.enter(format!("vision_model.encoder.layers.{layer}."));
        let h = m.layer_norm(x, "layer_norm1")?;
        let qkv = stack.project(&mut m, h, ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"])?;
        let h = stack.attend(&mut m, qkv, scoring)?;
        x = stack.add(&mut m, x, h, "self_attn.out_proj")?;

        let h = m.layer_norm(x, "layer_norm2")?;
        x = stack.add_mlp(&mut m, x, h, ["mlp.fc1", "mlp.fc2"])?;
    }
    m.enter("");
    let h = m.layer_norm(x, "vision_model.post_layernorm")?;
    let h = m.graph.merge(h, merge * merge)?;
    let width = config.required("text_config", Config::section)?.needed_size("hidden_size")?;
    m.project(h, &[("connector.modality_projection.proj", width)], false)?;

    let tiling =
        Tiling { filter: processor.filter(Filter::Lanczos)?, patching: Arc::new(patching), side, longest, splits };
    Ok((Some(m.finish()), Intake::Images(Arc::new(tiling))))
}

#[derive(Debug)]
struct Tiling {
    patching: Arc<Patching>,
    filter: Filter,
    /// Of a tile.
    side: usize,
    /// Every image is first brought to this on its longer side.
    longest: usize,
    splits: bool,
}

/// With `longer` for its longer side. The other keeps its proportion, is rounded down, and then goes through `round`.
fn with_longer_side(Size { width, height }: Size, longer: usize, round: impl Fn(usize) -> usize) -> Size {
    let aspect = width as f64 / height as f64;
    match width >= height {
        true => Size { width: longer, height: round((longer as f64 / aspect) as usize) },
        false => Size { width: round((longer as f64 * aspect) as usize), height: longer },
    }
}

impl Tiling {
    fn scaled(&self, size: Size) -> Size {
        with_longer_side(size, self.longest, |shorter| shorter.next_multiple_of(2).max(1))
    }

    fn layout(&self, text: String, size: Size, tiles: usize) -> Layout {
        let outputs = (self.side / self.patching.merged_side()).pow(2);
        Layout { slot: PLACE, place: PLACE, text, size, tiles, outputs, columns: None }
    }
}

impl Vision for Tiling {
    fn longest(&self, _: usize) -> usize {
        (self.side / self.patching.side).pow(2)
    }

    fn image(&self, size: Size, _: usize) -> Result<Layout, String> {
        let (scaled, whole_tiles) = (self.scaled(size), |length: usize| length.max(1).next_multiple_of(self.side));
        let size = with_longer_side(scaled, whole_tiles(scaled.width.max(scaled.height)), whole_tiles);
        let (rows, columns) = (size.height / self.side, size.width / self.side);
        if !self.splits || rows * columns == 1 {
            return self.video(size, 1, 1.0, 0);
        }
        let tile = |row, column| format!("{EDGE}<row_{row}_col_{column}>{PLACE}");
        let grid: String =
            (1..=rows).map(|row| (1..=columns).map(|column| tile(row, column)).collect::<String>() + "\n").collect();
        Ok(self.layout(format!("{grid}\n{EDGE}<global-img>{PLACE}{EDGE}"), size, rows * columns + 1))
    }

    /// Each frame is an image that is only shown whole.
    fn video(&self, _: Size, frames: usize, _: f64, _: usize) -> Result<Layout, String> {
        Ok(self.layout(format!("{EDGE}<global-img>{PLACE}{EDGE}").repeat(frames), Size::square(self.side), frames))
    }

    fn patching(&self) -> &Patching {
        &self.patching
    }

    fn has_video_parts(&self) -> bool {
        false
    }

    fn cut(&self, Layout { size, .. }: &Layout, mut frames: Vec<Picture>) -> Vec<Tile> {
        let (picture, tile) = (frames.remove(0), Size::square(self.side));
        let scaled = self.scaled(picture.size());
        let whole = picture.resized(scaled, self.filter).resized(*size, self.filter);
        let corners = (0..size.height)
            .step_by(self.side)
            .flat_map(|top| (0..size.width).step_by(self.side).map(move |left| [left, top]));
        let mut tiles: Vec<_> = corners.filter(|_| *size != tile).map(|corner| whole.crop(corner, tile)).collect();
        tiles.push(whole.resized(tile, self.filter));
        tiles.into_iter().map(|picture| Patches::tile(&self.patching, vec![picture])).collect()
    }
}
