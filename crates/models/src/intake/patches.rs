//! From a tile's pixels to a row for each patch. The patches that the tower will merge come one after another.

use std::{fmt, sync::Arc};

use lockstep_core::{Row, Turn, arithmetic::flush, scheduler::Content};
use lockstep_image::{Picture, Size};
use serde_json::json;

use super::Tile;
use crate::{Error, config::Config};

/// How a tower takes its patches.
pub struct Patching {
    /// Of a patch, in pixels.
    pub side: usize,
    /// A square of patches with this many a side makes one token.
    pub merge: usize,
    /// In a patch. A tile that has fewer repeats its last.
    pub frames: usize,
    /// For each colour, the number that each byte stands for.
    levels: [[f32; 256]; 3],
    positions: Positions,
}

/// How a tower learns where a patch is.
pub enum Positions {
    /// Its turn is its index in the tile, row by row.
    Indexed,
    /// It turns by its row and its column. After its pixels comes its share of a square table of rows this wide, which is
    /// stretched over the tile from corner to corner.
    Stretched { table: Vec<f32>, side: usize, width: usize },
}

#[derive(Debug)]
pub struct Patches {
    patching: Arc<Patching>,
    /// All of one size, which holds whole merged patches. Pixels past the last patch are not read.
    frames: Vec<Picture>,
}

impl Patching {
    pub(crate) fn read(
        tower: &Config,
        processor: &Config,
        merge: usize,
        frames: usize,
        positions: Positions,
    ) -> Result<Self, Error> {
        ["num_channels", "in_channels"].iter().try_for_each(|key| tower.allow_only(key, &[json!(3)]))?;
        let side = tower.required("patch_size", |tower, key| tower.within(key, 1..=256))?;
        for (key, size) in [("patch_size", side), ("merge_size", merge), ("temporal_patch_size", frames)] {
            processor.allow_only(key, &[json!(size)])?;
        }
        let range = (1.0 / processor.positive("rescale_factor")?.unwrap_or(1.0 / 255.0)) as f32;
        let [means, deviations] =
            ["image_mean", "image_std"].map(|key| processor.required(key, Config::optional::<[f32; 3]>));
        let (means, deviations) = (means?, deviations?);
        let level =
            |colour: usize, byte: usize| flush((byte as f32 - means[colour] * range) / (deviations[colour] * range));
        let levels: [[f32; 256]; 3] = std::array::from_fn(|colour| std::array::from_fn(|byte| level(colour, byte)));
        if !levels.as_flattened().iter().all(|level| level.is_finite()) {
            return Err(processor.fault("`image_mean` and `image_std` make pixels that are not finite".into()));
        }
        Ok(Patching { side, merge, frames, levels, positions })
    }

    /// Of a patch's pixels.
    pub(crate) fn numbers(&self) -> usize {
        3 * self.frames * self.side * self.side
    }

    /// Of what makes one token, in pixels.
    pub(crate) fn merged_side(&self) -> usize {
        self.side * self.merge
    }

    pub(super) fn hash_into(&self, hasher: &mut blake3::Hasher) {
        let table = if let Positions::Stretched { table, .. } = &self.positions { &table[..] } else { &[] };
        hasher
            .update(&self.levels.as_flattened().iter().chain(table).flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>());
    }
}

impl fmt::Debug for Patching {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Patching").field("side", &self.side).field("merge", &self.merge).finish_non_exhaustive()
    }
}

impl Patches {
    pub fn tile(patching: &Arc<Patching>, frames: Vec<Picture>) -> Tile {
        let (mut hasher, Size { width, height }) = (blake3::Hasher::new(), frames[0].size());
        hasher.update([width as u64, height as u64].map(u64::to_le_bytes).as_flattened());
        frames.iter().for_each(|frame| _ = hasher.update(frame.pixels().as_flattened()));
        Tile { digest: hasher.finalize().into(), content: Arc::new(Patches { patching: patching.clone(), frames }) }
    }

    /// The rows and the columns of patches.
    fn grid(&self) -> [usize; 2] {
        let Size { width, height } = self.frames[0].size();
        [height, width].map(|length| length / self.patching.side)
    }

    /// The row and the column of each patch.
    fn places(&self) -> impl Iterator<Item = [usize; 2]> {
        let ([rows, columns], merge) = (self.grid(), self.patching.merge);
        (0..rows * columns).map(move |index| {
            let (token, within, across) = (index / (merge * merge), index % (merge * merge), columns / merge);
            [token / across * merge + within / merge, token % across * merge + within % merge]
        })
    }

    fn row(&self, place @ [row, column]: [usize; 2]) -> Row {
        let Patching { side, frames, levels, positions, .. } = &*self.patching;
        let mut numbers = Vec::with_capacity(self.patching.numbers());
        for (colour, levels) in levels.iter().enumerate() {
            for frame in (0..*frames).map(|index| &self.frames[index.min(self.frames.len() - 1)]) {
                for line in frame.pixels().chunks(frame.size().width).skip(row * side).take(*side) {
                    numbers
                        .extend(line[column * side..][..*side].iter().map(|pixel| levels[usize::from(pixel[colour])]));
                }
            }
        }
        if let Positions::Stretched { table, side, width } = positions {
            let [down, across] = [0, 1].map(|axis| neighbours(place[axis], self.grid()[axis], *side));
            let corners =
                down.map(|(row, a)| across.map(|(column, b)| (&table[(row * side + column) * width..], a * b)));
            let blend = |at: usize| corners.as_flattened().iter().map(|(corner, weight)| corner[at] * weight).sum();
            numbers.extend((0..*width).map(blend).map(flush));
        }
        numbers.into()
    }
}

/// The two of `side` entries that the patch at `index` of `count` lies between, each with its weight.
fn neighbours(index: usize, count: usize, side: usize) -> [(usize, f32); 2] {
    let place = (index * (side - 1)) as f32 / (count - 1).max(1) as f32;
    [(place as usize, 1.0 - place.fract()), ((place as usize + 1).min(side - 1), place.fract())]
}

impl Content for Patches {
    fn rows(&self) -> Vec<Row> {
        self.places().map(|place| self.row(place)).collect()
    }

    fn turns(&self) -> Vec<Turn> {
        let turn = |[row, column]: [usize; 2]| match self.patching.positions {
            Positions::Indexed => [row * self.grid()[1] + column; 3],
            Positions::Stretched { .. } => [0, row, column],
        };
        self.places().map(|place| turn(place).map(|turn| turn as u32)).collect()
    }
}
