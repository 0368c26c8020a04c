//! Paged attention with an online softmax.
//!
//! Threads: a bundle is up to 24 queries of one span that share a key head, so each block of keys and values is read
//! once for all of them. With many bundles, a task is a whole bundle. With few, as in decode, a task is one split of a
//! bundle, and the splits are merged afterwards. The arithmetic is the same either way.
//!
//! A quantised or latent block is first widened to f16 in the nearest cache, once for the whole bundle.
//!
//! Under a window, a query may see nothing of a block that an earlier one of its bundle does. What it sums there is
//! finite and has the lowest maximum, so a later block or the merge multiplies it by zero.
//!
//! Order: within a split, blocks go in order. A score sums its dimensions in order, and an output its positions.

use std::ops::Range;

use half::f16;
use lockstep_core::{
    Heads, PAGE_TOKENS, PageId, Pools, Sight, Span, Step,
    arithmetic::{BLOCK, LOWEST, SPLITS, first_block, flush, reciprocal, round_operand, splits_at},
};

use super::{
    Input, Machine, Output,
    tile::{Parts, Shaped, Tile, widest, with_shape},
};
use crate::{
    cache::Layout,
    math::{LANES, by_distance, exp, larger},
    memory::Shared,
    simd::{Lanes, Simd},
};

const BUNDLE_QUERIES: usize = 24;
/// With at most this many bundles for each thread, splits become tasks.
const FEW_BUNDLES: usize = 4;
const BLOCK_PAGES: usize = BLOCK / PAGE_TOKENS;
const CACHE_LINE: usize = 64;
const WIDENED_PAGES: [PageId; BLOCK_PAGES] = [PageId(0), PageId(1), PageId(2), PageId(3)];

/// Vectors of scratch that attention needs for these heads.
pub fn scratch_length(heads: &Heads, threads: usize) -> usize {
    FEW_BUNDLES * threads * SPLITS * BUNDLE_QUERIES * partial_length(heads)
}

/// One query's progress through one split is a vector that starts with its running maximum and its sum of weights,
/// and then its weighted sum of values.
fn partial_length(heads: &Heads) -> usize {
    1 + heads.value_width.div_ceil(LANES)
}

pub struct Attention<'a> {
    pub queries: Input<'a>,
    pub scale: f32,
    pub sinks: Option<&'a [f32]>,
    pub sight: Sight,
    pub distances: Option<&'a [f32]>,
    pub layout: Layout,
    pub cache: &'a [u8],
    pub output: Output<'a>,
}

struct Bundle<'a> {
    pages: &'a [PageId],
    span: &'a Span,
    /// Of the span's first token.
    first_row: usize,
    head: usize,
    /// Queries are numbered by token of the span, and then by head within the group.
    queries: Range<usize>,
    group: usize,
}

impl Bundle<'_> {
    #[inline(always)]
    fn position(&self, query: usize) -> usize {
        self.span.start.index() + query / self.group
    }

    /// The row that a query is in, and which of that row's heads it is.
    #[inline(always)]
    fn source(&self, query: usize) -> (usize, usize) {
        (self.first_row + query / self.group, self.head * self.group + query % self.group)
    }
}

pub fn run<S: Simd>(
    machine: &mut Machine<S>,
    attention: Attention<'_>,
    (step, pools): (&Step, &Pools<usize>),
    scratch: &mut [Lanes],
) {
    let (simd, heads) = (machine.simd, attention.layout.heads);
    let mut bundles = Vec::new();
    for (first_row, span) in step.spans_with_rows() {
        let (group, parts) = (heads.group(), Parts::new(span.tokens.len() * heads.group(), BUNDLE_QUERIES));
        let pages = pools.table(heads.kind(), span);
        for head in 0..heads.kv {
            bundles.extend(parts.iter().map(|queries| Bundle { pages, span, first_row, head, queries, group }));
        }
    }
    let (scratch, split_length) = (Shared::new(scratch), BUNDLE_QUERIES * partial_length(&heads));
    let bundle_length = SPLITS * split_length;

    if bundles.len() > FEW_BUNDLES * machine.pool.threads() {
        return machine.pool.run(bundles.len(), |task, worker| {
            // SAFETY: a worker runs one task at a time.
            let (bundle, partials) = (&bundles[task], unsafe { scratch.part(worker * bundle_length, bundle_length) });
            attention.sum_splits(simd, bundle, 0..splits_at(attention.seen_by_any(bundle).end - 1), partials);
            attention.merge(simd, bundle, partials);
        });
    }
    let splits = bundles.iter().map(|bundle| splits_at(attention.seen_by_any(bundle).end - 1)).max().unwrap_or(0);
    machine.pool.run(bundles.len() * splits, |task, _| {
        let (bundle, split) = (task % bundles.len(), task / bundles.len());
        // SAFETY: each task has its own split of its own bundle.
        let partials = unsafe { scratch.part(bundle * bundle_length + split * split_length, split_length) };
        attention.sum_splits(simd, &bundles[bundle], split..split + 1, partials);
    });
    machine.pool.run(bundles.len(), |task, _| {
        // SAFETY: each task has its own bundle.
        attention.merge(simd, &bundles[task], unsafe { scratch.part(task * bundle_length, bundle_length) });
    });
}

impl Attention<'_> {
    #[inline(always)]
    fn seen(&self, bundle: &Bundle<'_>, query: usize) -> Range<usize> {
        self.sight.seen(&self.layout.heads, bundle.span, bundle.position(query))
    }

    fn seen_by_any(&self, bundle: &Bundle<'_>) -> Range<usize> {
        self.seen(bundle, bundle.queries.start).start..self.seen(bundle, bundle.queries.end - 1).end
    }

    /// Fills one run of `partials` for each of `splits`.
    fn sum_splits<S: Simd>(&self, simd: S, bundle: &Bundle<'_>, splits: Range<usize>, partials: &mut [Lanes]) {
        let (heads, seen) = (&self.layout.heads, self.seen_by_any(bundle));
        let blocks = seen.end.div_ceil(BLOCK);
        if splits.clone().all(|split| first_block(split, &seen) >= blocks) {
            return;
        }
        let tiles: Vec<_> = Parts::new(bundle.queries.len(), S::TILE_ROWS).iter().collect();
        let (width, length) = (heads.key_width, partial_length(heads));
        // For each tile, `[pair of dimensions][query]`.
        let mut operands = vec![[0.0; 2]; bundle.queries.len() * width / 2];
        simd.enable(
            #[inline(always)]
            || {
                let rounded = &mut [0.0; Heads::MAX_WIDTH][..width];
                for tile in &tiles {
                    let operands = &mut operands[tile.start * width / 2..tile.end * width / 2];
                    for (index, query) in tile.clone().enumerate() {
                        let (row, head) = bundle.source(bundle.queries.start + query);
                        for (rounded, x) in rounded.iter_mut().zip(&self.queries.row(row)[head * width..]) {
                            *rounded = round_operand(flush(x * self.scale));
                        }
                        for (pair, &numbers) in rounded.as_chunks().0.iter().enumerate() {
                            operands[pair * tile.len() + index] = numbers;
                        }
                    }
                }
            },
        );

        let ranges: Vec<_> = bundle.queries.clone().map(|query| self.seen(bundle, query)).collect();
        let own = |query| {
            let each = self.distances?.len() / heads.queries;
            Some((bundle.position(query), &self.distances?[bundle.source(query).1 * each..][..each]))
        };
        let distances: Vec<_> = bundle.queries.clone().map_while(own).collect();
        // A page that no query sees may be gone, so the nearest stands in for it.
        let (first_page, last_page) = (seen.start / PAGE_TOKENS, (seen.end - 1) / PAGE_TOKENS);
        let pages = |block: usize| -> [PageId; BLOCK_PAGES] {
            std::array::from_fn(|index| bundle.pages[(block * BLOCK_PAGES + index).clamp(first_page, last_page)])
        };
        let widened_length = if self.layout.is_plain() { 0 } else { BLOCK_PAGES * self.layout.widened().head_length() };
        let mut widened = vec![[f16::ZERO; LANES]; widened_length];
        for (split, partials) in splits.zip(partials.chunks_mut(BUNDLE_QUERIES * length)) {
            let opening = first_block(split, &seen);
            for block in (opening..blocks).step_by(SPLITS) {
                let next = pages(if block + SPLITS < blocks { block + SPLITS } else { first_block(split + 1, &seen) });
                let own = pages(block);
                let (layout, cache, head, pages, next) = if self.layout.is_plain() {
                    (self.layout, bytemuck::cast_slice(self.cache), bundle.head, &own[..], &next[..])
                } else {
                    let count = BLOCK_PAGES.min(last_page + 1 - block * BLOCK_PAGES);
                    self.widen(simd, bundle.head, &own[..count], &next, &mut widened);
                    (self.layout.widened(), &widened[..], 0, &WIDENED_PAGES[..], &[][..])
                };
                for (turn, tile) in tiles.iter().enumerate() {
                    let work = BlockOfTile {
                        simd,
                        layout: &layout,
                        cache,
                        head,
                        ranges: &ranges[tile.clone()],
                        distances: distances.get(tile.clone()).unwrap_or(&[]),
                        operands: &operands[tile.start * width / 2..tile.end * width / 2],
                        block,
                        opens_split: block == opening,
                        pages,
                        next_pages: if turn == 0 { next } else { &[] },
                        partials: &mut partials[tile.start * length..tile.end * length],
                    };
                    let wide = widest::<S>(tile.len()).min(1 << self.layout.value_panels().trailing_zeros());
                    with_shape(simd, tile.len(), wide, work);
                }
            }
        }
    }

    /// Prefetches `next` meanwhile.
    fn widen(&self, simd: impl Simd, head: usize, pages: &[PageId], next: &[PageId], widened: &mut [Lanes<f16>]) {
        simd.enable(
            #[inline(always)]
            || {
                for (index, (&page, target)) in
                    pages.iter().zip(widened.chunks_mut(self.layout.widened().head_length())).enumerate()
                {
                    let ((start, size), ahead) = (self.layout.bytes(page, head), *next.get(index).unwrap_or(&page));
                    for line in self.cache[self.layout.bytes(ahead, head).0..][..size].chunks(CACHE_LINE) {
                        simd.prefetch(line.as_ptr());
                    }
                    self.layout.widen(simd, &self.cache[start..][..size], target);
                }
            },
        );
    }

    fn merge(&self, simd: impl Simd, bundle: &Bundle<'_>, partials: &[Lanes]) {
        let (width, length) = (self.layout.heads.value_width, partial_length(&self.layout.heads));
        simd.enable(
            #[inline(always)]
            || {
                for (index, query) in bundle.queries.clone().enumerate() {
                    let partial = |split: usize| &partials[(split * BUNDLE_QUERIES + index) * length..][..length];
                    let (seen, (row, head)) = (self.seen(bundle, query), bundle.source(query));
                    let (mut splits, mut count) = ([0; SPLITS], 0);
                    for split in (0..SPLITS).filter(|&split| first_block(split, &seen) * BLOCK < seen.end) {
                        (splits[count], count) = (split, count + 1);
                    }
                    let (splits, sink) = (&splits[..count], self.sinks.map(|sinks| sinks[head]));
                    let (mut weights, mut highest, mut total) = ([LOWEST; SPLITS], sink.unwrap_or(LOWEST), 0.0);
                    for (&split, weight) in splits.iter().zip(&mut weights) {
                        *weight = partial(split)[0][0];
                        highest = larger(highest, *weight);
                    }
                    for weight in &mut weights {
                        *weight = exp(*weight - highest);
                    }
                    for (&split, weight) in splits.iter().zip(&weights) {
                        total += weight * partial(split)[0][1];
                    }
                    let scale = simd.splat(reciprocal(sink.map_or(total, |sink| total + exp(sink - highest))));
                    // SAFETY: each head of each row is in one bundle.
                    let target = unsafe { self.output.columns(row, head * width, width) };
                    for (panel, target) in target.chunks_mut(LANES).enumerate() {
                        let mut sum = simd.splat(0.0);
                        for (&split, &weight) in splits.iter().zip(&weights) {
                            let term = simd.mul(simd.splat(weight), simd.load(&partial(split)[1 + panel]));
                            sum = simd.add(sum, simd.flush(term));
                        }
                        let lanes = simd.store(simd.flush(simd.mul(sum, scale)));
                        match <&mut Lanes>::try_from(&mut *target) {
                            Ok(whole) => *whole = lanes,
                            Err(_) => target.copy_from_slice(&lanes[..target.len()]),
                        }
                    }
                }
            },
        );
    }
}

/// One tile of queries against one block of positions.
struct BlockOfTile<'a, S> {
    simd: S,
    layout: &'a Layout,
    cache: &'a [Lanes<f16>],
    head: usize,
    /// The positions that each query sees.
    ranges: &'a [Range<usize>],
    /// Each query's position and its head's scores for distances, if there are any.
    distances: &'a [(usize, &'a [f32])],
    operands: &'a [[f32; 2]],
    block: usize,
    opens_split: bool,
    pages: &'a [PageId],
    /// Pages to prefetch meanwhile.
    next_pages: &'a [PageId],
    partials: &'a mut [Lanes],
}

impl<S: Simd> Shaped for BlockOfTile<'_, S> {
    #[inline(always)]
    fn run<const ROWS: usize, const WIDE: usize>(mut self) {
        let visible: [_; ROWS] =
            std::array::from_fn(|row| self.ranges[row].end.saturating_sub(self.block * BLOCK).min(BLOCK));
        // Past the last query's position, a page may hold anything that an earlier owner left.
        let positions = visible[ROWS - 1];
        if positions > 0 {
            let mut scores = self.score::<ROWS, WIDE>(positions);
            for (scores, &(position, distances)) in scores.iter_mut().zip(self.distances) {
                for (key, score) in (self.block * BLOCK..).zip(scores) {
                    *score += by_distance(distances, position, key);
                }
            }
            let decay = self.soften(&mut scores, visible);
            self.weigh::<ROWS, WIDE>(&scores, decay, positions);
        }
    }
}

impl<S: Simd> BlockOfTile<'_, S> {
    /// The address to prefetch from while working on the block's page `index`.
    #[inline(always)]
    fn ahead(&self, index: usize, locate: impl Fn(PageId) -> usize) -> *const u8 {
        let page = self.next_pages.get(index).unwrap_or(&self.pages[0]);
        self.cache.as_ptr().wrapping_add(locate(*page)).cast()
    }

    #[inline(always)]
    fn score<const ROWS: usize, const WIDE: usize>(&self, positions: usize) -> [[f32; BLOCK]; ROWS] {
        let BlockOfTile { simd, head, layout, cache, .. } = *self;
        // Heads have an even width, and a cache line is two vectors.
        let operands = self.operands.as_chunks::<ROWS>().0;
        let (mut scores, pages) = ([[0.0; BLOCK]; ROWS], positions.div_ceil(PAGE_TOKENS));
        for first in (0..pages).step_by(WIDE) {
            let keys: [_; WIDE] = std::array::from_fn(|i| {
                &cache[layout.keys(self.pages[(first + i).min(pages - 1)], head)..].as_chunks::<2>().0[..operands.len()]
            });
            let ahead: [_; WIDE] = std::array::from_fn(|i| self.ahead(first + i, |page| layout.keys(page, head)));
            let mut tile = Tile::<S, ROWS, WIDE>::zero(simd);
            for (pair, operands) in operands.iter().enumerate() {
                for ahead in ahead {
                    simd.prefetch(ahead.wrapping_add(pair * CACHE_LINE));
                }
                tile.add_term(|row| operands[row][0], keys.map(|keys| &keys[pair][0]));
                tile.add_term(|row| operands[row][1], keys.map(|keys| &keys[pair][1]));
            }
            for (scores, sums) in scores.iter_mut().zip(tile.sums) {
                for (page, sum) in sums.into_iter().enumerate() {
                    scores.as_chunks_mut::<LANES>().0[first + page] = simd.store(sum);
                }
            }
        }
        scores
    }

    /// Turns scores into weights, updates each query's maximum and sum, and returns the factor for what it had.
    #[inline(always)]
    fn soften<const ROWS: usize>(&mut self, scores: &mut [[f32; BLOCK]; ROWS], visible: [usize; ROWS]) -> Lanes {
        let (simd, length, opens_split) = (self.simd, self.partials.len() / ROWS, self.opens_split);
        let (mut highest, mut decay) = ([LOWEST; ROWS], [0.0; LANES]);
        for row in 0..ROWS {
            if visible[row] < BLOCK {
                scores[row][visible[row]..].fill(LOWEST);
            }
            if self.ranges[row].start > self.block * BLOCK {
                scores[row][..BLOCK.min(self.ranges[row].start - self.block * BLOCK)].fill(LOWEST);
            }
            let before = if opens_split { LOWEST } else { self.partials[row * length][0] };
            let [a, b, c, d] = vectors(simd, &scores[row]);
            highest[row] = larger(before, simd.max_lanes(simd.max(simd.max(a, b), simd.max(c, d))));
            decay[row] = before - highest[row];
        }
        for decay in &mut decay {
            *decay = exp(*decay);
        }
        for row in 0..ROWS {
            for score in &mut scores[row] {
                *score = round_operand(exp(*score - highest[row]));
            }
            let state = &mut self.partials[row * length];
            let before = if opens_split { 0.0 } else { state[1] * decay[row] };
            let [a, b, c, d] = vectors(simd, &scores[row]);
            (state[0], state[1]) = (highest[row], before + simd.sum_lanes(simd.add(simd.add(simd.add(a, b), c), d)));
        }
        decay
    }

    #[inline(always)]
    fn weigh<const ROWS: usize, const WIDE: usize>(
        mut self,
        weights: &[[f32; BLOCK]; ROWS],
        decay: Lanes,
        positions: usize,
    ) {
        let BlockOfTile { simd, head, layout, cache, .. } = self;
        let (length, all) = (self.partials.len() / ROWS, std::mem::take(&mut self.partials));
        for first in (0..layout.value_panels()).step_by(WIDE) {
            // With a bounds check in them, the loops over the tile would not unroll, and it would leave the registers.
            let mut rows = all.chunks_exact_mut(length).filter_map(|row| row[1 + first..].first_chunk_mut());
            let partials: [&mut [Lanes; WIDE]; ROWS] = std::array::from_fn(|_| rows.next().expect("panels are whole"));
            let mut tile = Tile::<S, ROWS, WIDE>::zero(simd);
            if !self.opens_split {
                for (row, sums) in tile.sums.iter_mut().enumerate() {
                    for (panel, sum) in sums.iter_mut().enumerate() {
                        *sum = simd.flush(simd.mul(simd.load(&partials[row][panel]), simd.splat(decay[row])));
                    }
                }
            }
            for index in 0..positions.div_ceil(PAGE_TOKENS).min(BLOCK_PAGES) {
                let values =
                    &cache[layout.values(self.pages[index], head, first)..].as_chunks::<PAGE_TOKENS>().0[..WIDE];
                let ahead = self.ahead(index, |page| layout.values(page, head, first));
                // Hiding the bound keeps the compiler from unrolling this so far that sums spill.
                let slots = std::hint::black_box(PAGE_TOKENS.min(positions - index * PAGE_TOKENS));
                macro_rules! term {
                    ($slot:expr) => {
                        let vectors = std::array::from_fn(|panel| &values[panel][$slot]);
                        tile.add_term(|row| weights[row][index * PAGE_TOKENS + $slot], vectors);
                    };
                }
                for pair in 0..slots / 2 {
                    for line in 0..WIDE {
                        simd.prefetch(ahead.wrapping_add((pair * WIDE + line) * CACHE_LINE));
                    }
                    term!(2 * pair);
                    term!(2 * pair + 1);
                }
                if slots % 2 == 1 {
                    term!(slots - 1);
                }
            }
            for (row, sums) in tile.sums.iter().enumerate() {
                for (panel, &sum) in sums.iter().enumerate() {
                    partials[row][panel] = simd.store(sum);
                }
            }
        }
    }
}

#[inline(always)]
fn vectors<S: Simd>(simd: S, block: &[f32; BLOCK]) -> [S::Vector; BLOCK / LANES] {
    let [a, b, c, d]: &[Lanes; _] = bytemuck::cast_ref(block);
    [simd.load(a), simd.load(b), simd.load(c), simd.load(d)]
}
