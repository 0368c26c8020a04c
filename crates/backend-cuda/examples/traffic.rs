//! Counts memory traffic through one layer of Llama-3.1-8B's shape, and fails if it misses the backend's bars.
//!
//! The counts come from the stand-in, so run it as `scripts/with-cuda-sim cargo run -p lockstep-cuda --example traffic`.
//! They are exact and not timed: the same on any machine.
#![allow(unsafe_code)]

use std::{error::Error, process::ExitCode, sync::Arc};

use lockstep_core::{
    Activation, Choice, Device, Dtype, Executor, Graph, GraphError, Heads, KvFormat, Limits, PAGE_TOKENS, PageId,
    Pools, Position, Rotary, SequenceId, Span, Step, Tensor, TokenId, quant::Quant,
};
use lockstep_cuda::Cuda;
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const WIDTH: usize = 4096;
const MLP_WIDTH: usize = 14_336;
const HEADS: Heads = Heads::new(32, 8, 128, 128);
const VOCABULARY: usize = 16;
const LAYER_WEIGHTS: usize = WIDTH * (6144 + WIDTH + 3 * MLP_WIDTH);
/// The usual formats. With `--all-types`, every quantised type is counted.
const FORMATS: [(Dtype, KvFormat); 4] = [
    (Dtype::Bf16, KvFormat::F16),
    (Dtype::Quant(Quant::Q4_K), KvFormat::F16),
    (Dtype::Quant(Quant::Q6_K), KvFormat::Q4),
    (Dtype::Quant(Quant::Q8_0), KvFormat::Q8),
];
/// Enough rows for the large tiles, and then few enough for the small ones.
const PREFILLS: [usize; 2] = [384, 48];
const QUANTISED_PREFILLS: [usize; 2] = [48, 16];
const DEPTH: usize = 2048;
const SECTOR_BYTES: f64 = 32.0;

fn weights(dtype: Dtype, rows: usize, columns: usize) -> Tensor {
    if columns > 1 && dtype != Dtype::Bf16 {
        // Whichever of these bytes are a scale, it is a small one.
        return Tensor::new(dtype, [rows, columns], Arc::new(vec![9; rows * dtype.bytes(columns)]));
    }
    let row = (0..columns).flat_map(|column| half::bf16::from_f32((column % 7) as f32 * 0.004 - 0.011).to_le_bytes());
    Tensor::new(Dtype::Bf16, [rows, columns], Arc::new(row.collect::<Vec<u8>>().repeat(rows)))
}

fn layer(dtype: Dtype, cache: KvFormat) -> std::result::Result<Graph, GraphError> {
    let mut g = Graph::new(cache);
    let shapes = [
        (VOCABULARY, WIDTH),
        (WIDTH, 1),
        (HEADS.joined_width(), WIDTH),
        (WIDTH, WIDTH),
        (2 * MLP_WIDTH, WIDTH),
        (WIDTH, MLP_WIDTH),
    ];
    let [table, gain, qkv, out, up, down] = shapes.map(|(rows, columns)| g.weight(weights(dtype, rows, columns)));
    let rotary = g.rotary(Rotary::plain(vec![0.01; HEADS.key_width / 2]));
    let x = g.embed(table);
    let h = g.norm(x, gain, 1e-5)?;
    let h = g.linear(h, qkv, None)?;
    let h = g.attention(h, HEADS, rotary, 0.088)?;
    let h = g.linear(h, out, None)?;
    let x = g.add(x, h)?;
    let h = g.norm(x, gain, 1e-5)?;
    let h = g.linear(h, up, None)?;
    let h = g.gate(h, Activation::Silu)?;
    let h = g.linear(h, down, None)?;
    g.add(x, h)?;
    Ok(g)
}

/// The stand-in's counts since it was last asked.
fn take_counts() -> Result<Value> {
    let mut json = vec![0; 1 << 16];
    // SAFETY: the driver is open, and the stand-in's function has this signature and writes at most the capacity.
    let length = unsafe {
        let take =
            cudarc::driver::sys::culib().get::<unsafe extern "C" fn(*mut u8, usize) -> usize>("cudaSimTakeStats");
        take.map_err(|_| "this is a real driver; run under scripts/with-cuda-sim")?(json.as_mut_ptr(), json.len())
    };
    Ok(serde_json::from_slice(json.get(..length).ok_or("the counts did not fit")?)?)
}

/// Runs one span, and returns what it cost.
fn count(executor: &mut dyn Executor, start: usize, tokens: usize, pages: Vec<PageId>) -> Result<Value> {
    let (tokens, draws) =
        ((0..tokens).map(|at| TokenId((at % VOCABULARY) as u32)).collect(), vec![Choice::Greedy.into()]);
    let span = Span {
        sequence: SequenceId(0),
        start: Position(start as u32),
        tokens,
        pages: pages.into(),
        draws: draws.into(),
        ..Span::default()
    };
    take_counts()?;
    executor.run(&Step { spans: vec![span], ..Step::default() })?.remove(0).map_err(|_| "the logits are not finite")?;
    take_counts()
}

/// Overlaps two steps with a save between them, and returns the cost of all that comes before the second is sampled.
fn count_overlap(executor: &mut dyn Executor) -> Result<Value> {
    let (tokens, pages, draws) = (vec![TokenId(0)], vec![PageId(0)], vec![Choice::Greedy.into()]);
    let span = Span {
        sequence: SequenceId(0),
        start: Position(0),
        tokens: tokens.into(),
        pages: pages.into(),
        draws: draws.into(),
        ..Span::default()
    };
    let [first, second] =
        [None, Some(0)].map(|fed| Step { spans: vec![Span { fed, ..span.clone() }], ..Step::default() });
    // Two saves at once leave staging for a restore and a save.
    (0..2).try_for_each(|page| executor.save(&[PageId(page)]))?;
    let contents = executor.saved().and(executor.saved())?.remove(0);
    take_counts()?;
    executor.submit(&first)?;
    executor.restore(vec![(PageId(1), contents)])?;
    executor.save(&[PageId(0)])?;
    executor.forward(&second)?;
    executor.wait()?;
    executor.saved()?;
    take_counts()
}

/// The sum of one counter over the kernels whose names begin with `prefix`.
fn total(counts: &Value, prefix: &str, counter: &str) -> f64 {
    let kernels = counts["kernels"].as_object().into_iter().flatten().filter(|(name, _)| name.starts_with(prefix));
    kernels.filter_map(|(_, kernel)| kernel[counter].as_f64()).sum()
}

fn measure((dtype, cache): (Dtype, KvFormat)) -> Result<bool> {
    println!("{dtype:?} weights and a cache in {cache:?}");
    let gpu = Cuda::all()?.into_iter().next().ok_or("there is no GPU")??;
    let pool = DEPTH / PAGE_TOKENS + 1;
    let limits = Limits { step_tokens: PREFILLS[0], step_draws: 1, context: DEPTH + 1, pages: Pools::full(pool) };
    let executor = &mut *gpu.load(&layer(dtype, cache)?.lower(gpu.fusions())?, limits)?;
    let table = |tokens: usize| (0..tokens.div_ceil(PAGE_TOKENS) as u32).map(PageId);
    let prefills = if dtype == Dtype::Bf16 { PREFILLS } else { QUANTISED_PREFILLS };
    let large = count(executor, 0, prefills[0], table(prefills[0]).collect())?;
    let small = count(executor, prefills[0], prefills[1], table(prefills[0] + prefills[1]).collect())?;
    // Emulating a prefill to this depth would take minutes, so the context names the same pages several times over.
    let pages = table(prefills[0]).cycle().take(DEPTH / PAGE_TOKENS).chain([PageId(pool as u32 - 1)]);
    let decode = count(executor, DEPTH, 1, pages.collect())?;
    let overlap = count_overlap(executor)?;

    let needed = (dtype.bytes(LAYER_WEIGHTS)
        + cache.bytes((DEPTH + 1) * HEADS.kv * (HEADS.key_width + HEADS.value_width))) as f64;
    let fetched = |counts: &Value| SECTOR_BYTES * total(counts, "", "global_load_sectors");
    let used = |counts: &Value| total(counts, "", "global_load_bytes") / fetched(counts);
    let all = [&large, &small, &decode];
    let over_all = |prefix, counter| all.iter().map(|counts| total(counts, prefix, counter)).sum::<f64>();
    let calls = |name: &str| decode[name].as_f64().unwrap_or(f64::NAN);
    let bars = [
        ("decode: bytes fetched / weight and KV bytes", fetched(&decode) / needed, 1.0..=1.1),
        ("decode: share of fetched bytes used", used(&decode), 0.9..=1.0),
        ("prefill: share of fetched bytes used", used(&large).min(used(&small)), 0.9..=1.0),
        ("products: shared-memory requests", over_all("linear", "shared_requests"), 1.0..=f64::INFINITY),
        ("products: bank conflicts", over_all("linear", "shared_conflicts"), 0.0..=0.0),
        ("attention: bank conflicts", over_all("attention", "shared_conflicts"), 0.0..=0.0),
        ("decode: graph launches", calls("graph_launches"), 1.0..=1.0),
        ("decode: allocations", calls("allocations"), 0.0..=0.0),
        ("decode: synchronisations", calls("synchronizations"), 1.0..=1.0),
        ("decode: sampling launches", total(&decode, "sample", "launches"), 1.0..=1.0),
        ("overlap: forward passes waited for", total(&overlap, "embed", "launches"), 1.0..=1.0),
        ("overlap: allocations", overlap["allocations"].as_f64().unwrap_or(f64::NAN), 0.0..=0.0),
        ("overlap: synchronisations", overlap["synchronizations"].as_f64().unwrap_or(f64::NAN), 2.0..=2.0),
    ];
    for (name, value, bar) in &bars {
        let verdict = if bar.contains(value) { "ok" } else { "MISSED" };
        println!("  {name:<46}{value:>12.3}   {verdict} ({} to {})", bar.start(), bar.end());
    }
    Ok(bars.iter().all(|(_, value, bar)| bar.contains(value)))
}

fn main() -> ExitCode {
    let every_type = Quant::ALL.map(|quant| (Dtype::Quant(quant), KvFormat::F16));
    let formats = if std::env::args().any(|flag| flag == "--all-types") { &every_type[..] } else { &FORMATS };
    let passes = |&&format: &&_| measure(format).inspect_err(|cause| eprintln!("error: {cause}")).unwrap_or(false);
    if formats.iter().filter(passes).count() == formats.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
