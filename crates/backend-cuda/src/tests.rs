//! The compiled kernels, and the executor's own rules. Whether it gives the right answers is tested in
//! tests/conformance. These need a GPU with NVRTC and nvdisasm, or `scripts/with-cuda-sim`.

use std::{fs, process::Command};

use lockstep_core::{
    Choice, Draw, Dtype, Graph, Heads, KvFormat, PageId, Pools, Position, SequenceId, Span, Step, Tensor, TokenId,
    quant::Quant, wire::Extent,
};
use tempfile::{NamedTempFile, TempDir};

use super::*;
use crate::{
    kernel::{BINNED_PATCHES, BINNED_TILING, EXACT_PATCHES, HeadShape, PATCHES, STREAMING, TILINGS, Variant},
    layout::Format,
};

const LIMITS: Limits = Limits { step_tokens: 8, step_draws: 8, context: 16, pages: Pools::full(1) };

fn gpu() -> Cuda {
    Cuda::all().and_then(|mut all| all.remove(0)).expect("these tests need an NVIDIA GPU, or scripts/with-cuda-sim")
}

fn square(width: usize, window: Option<usize>, format: KvFormat) -> HeadShape {
    HeadShape::of(&Heads { window, ..Heads::new(1, 1, width, width) }, format)
}

/// Those of DeepSeek, and of Gemma 4's layers that see the whole context.
fn wide_heads(share: usize) -> [HeadShape; 2] {
    let format = |turn: usize| [KvFormat::F16, KvFormat::Q8, KvFormat::F16, KvFormat::Q4][(share + turn) % 4];
    [HeadShape::of(&Heads { latent: true, ..Heads::new(1, 1, 576, 512) }, format(0)), square(512, None, format(1))]
}

/// Those of BERT, of T5 and SigLIP, and of Qwen3.5's tower.
fn sighted(share: usize) -> HeadShape {
    square([64, 32, 72, 64][share], None, KvFormat::F16).sighted()
}

fn plain_variants() -> Vec<Variant> {
    use Variant::*;
    vec![
        Embed,
        Given,
        Select,
        Norm,
        HeadNorm,
        Map,
        Route,
        Sort(8),
        Combine,
        Convolve(4),
        Scan(128),
        Shrink,
        Expand,
        Trace,
        Rope,
        AttentionMerge,
        Sample,
    ]
}

fn quantised_variants(quant: Quant) -> impl Iterator<Item = Variant> {
    let blocks = PATCHES.map(|block| (block, false)).into_iter().chain(BINNED_PATCHES.map(|block| (block, true)));
    blocks
        .map(move |(block, indexed)| Variant::LinearQuantised(quant, block, indexed))
        .chain([Variant::EmbedQuantised(quant)])
}

/// Compiling every type for every architecture takes minutes, so each architecture gets the usual ones and a share of the rest.
fn variants(share: usize) -> Vec<Variant> {
    use Variant::*;
    let mut variants = [plain_variants(), vec![ProbeMatrixRate]].concat();
    variants.extend([16, 64, 80, 96, 128, 256].map(|width| Attention(square(width, None, KvFormat::F16))));
    variants.extend([64, 128, 256].map(|width| Attention(square(width, Some(128), KvFormat::F16))));
    for (format, turn) in [(KvFormat::Q8, 0), (KvFormat::Q4, 1)] {
        variants
            .extend([64, 128, 256].map(|width| Attention(square(width, (share % 2 == turn).then_some(128), format))));
    }
    variants.extend(wide_heads(share).map(Attention));
    variants.push(Attention(sighted(share)));
    let is_tried = |&quant: &Quant| quant as usize % 4 == share || matches!(quant, Quant::Q4_K | Quant::Q6_K);
    variants.extend(Quant::ALL.into_iter().filter(is_tried).flat_map(quantised_variants));
    for format in [Format::F16, Format::Bf16] {
        variants.extend(STREAMING.map(|block| LinearDecode(format, block, false)));
        variants.extend(TILINGS.map(|block| LinearTiled(format, block, false)));
    }
    variants.extend([LinearDecode(Format::Bf16, STREAMING[1], true), LinearTiled(Format::Bf16, BINNED_TILING, true)]);
    variants
}

fn exact_variants(share: usize) -> Vec<Variant> {
    use Variant::*;
    let mut variants = plain_variants();
    let caches = [(64, KvFormat::Q8), (80, KvFormat::Q4), (128, KvFormat::F16), (256, KvFormat::F16)];
    variants.extend(
        caches.map(|(width, format)| AttentionExact(square(width, share.is_multiple_of(2).then_some(128), format))),
    );
    variants.extend(wide_heads(share).map(AttentionExact));
    variants.push(AttentionExact(sighted(share)));
    let (format, quant) = [
        (Format::Bf16, Quant::Q4_K),
        (Format::F16, Quant::Q6_K),
        (Format::F32, Quant::Q8_0),
        (Format::Bf16, Quant::MXFP4),
    ][share];
    variants.extend(EXACT_PATCHES.map(|block| LinearExact(format, block, false)));
    variants.extend(BINNED_PATCHES.map(|block| LinearExact(format, block, true)));
    variants.extend(quantised_variants(quant));
    variants
}

/// The float instructions whose bits PTX leaves open: approximations, float tensor cores, and any addition or
/// multiplication that names no rounding, which the assembler may fuse. `-lineinfo` embeds the PTX in a CUBIN.
fn open_instructions(cubin: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(cubin);
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').collect();
    assert!(words.contains(&".entry"));
    let is_open = |word: &&&str| {
        let unrounded = ["add.f32", "sub.f32", "mul.f32"].contains(word);
        unrounded
            || word.ends_with("f32") && [".approx", ".ftz", ".full", "mma."].iter().any(|part| word.contains(part))
    };
    words.iter().filter(is_open).map(|&word| word.into()).collect()
}

fn disassemble(cubin: &[u8]) -> String {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, cubin).unwrap();
    let output = Command::new("nvdisasm").arg("-c").arg(file.path()).output().expect("nvdisasm must be on PATH");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn check_architecture(architecture: u32, share: usize) {
    let exact = exact_variants(share).into_iter().map(|variant| (variant, true));
    for (variant, exact) in exact.chain(variants(share).into_iter().map(|variant| (variant, false))) {
        let (cubin, log) = gpu().nvrtc.compile(&variant.text(exact), architecture).unwrap();
        match open_instructions(&cubin) {
            open if exact => assert!(open.is_empty(), "{variant:?} has {open:?}"),
            open => assert!(!open.is_empty() || !matches!(variant, Variant::Attention(..) | Variant::Map)),
        }
        let reports: Vec<_> = log.lines().filter(|line| line.contains("spill")).collect();
        let clean = |line: &&str| line.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
        assert!(!reports.is_empty() && reports.iter().all(clean) && !log.contains("warning"), "{variant:?}: {log}");

        // Tensor cores, 16-byte loads, `ldmatrix` and `cp.async`.
        let expected: &[&str] = match variant {
            Variant::LinearDecode(..) => &["HMMA.16816.F32", "LDG.E.NA.128"],
            Variant::LinearExact(..) => &["FFMA", "128"],
            Variant::LinearQuantised(..) => &["IMMA.168", "LDG.E.128"],
            Variant::LinearTiled(..) | Variant::Attention(..) => {
                &["HMMA.16816.F32", "LDSM.16.M88.4", "LDGSTS.E.BYPASS.128"]
            }
            _ => continue,
        };
        let code = disassemble(&cubin);
        expected.iter().for_each(|name| assert!(code.contains(name), "{variant:?} has no {name} on sm_{architecture}"));
    }
}

#[test]
fn kernels_for_sm_80_use_tensor_cores_and_never_spill() {
    check_architecture(80, 1);
}

#[test]
fn kernels_for_sm_89_use_tensor_cores_and_never_spill() {
    check_architecture(89, 2);
}

#[test]
fn kernels_for_sm_90_use_tensor_cores_and_never_spill() {
    check_architecture(90, 0);
}

#[test]
fn kernels_for_sm_120_use_tensor_cores_and_never_spill() {
    check_architecture(120, 3);
}

/// Token `i` has logit 1 for token `i + 1`.
fn counting() -> Program {
    let numbers: Vec<f32> = (0..64).map(|at| f32::from(at % 8 == (at / 8 + 1) % 8)).collect();
    let mut graph = Graph::default();
    let table = graph.weight(Tensor::from_values(Dtype::F16, [8, 8], &numbers));
    graph.embed(table);
    graph.lower(Fusion::ALL).unwrap()
}

fn step(tokens: &[u32]) -> Step {
    let (draws, tokens) =
        (vec![Draw::from(Choice::Greedy); tokens.len()], tokens.iter().copied().map(TokenId).collect());
    Step {
        spans: vec![Span {
            sequence: SequenceId(0),
            start: Position(0),
            tokens,
            pages: vec![PageId(0)].into(),
            draws: draws.into(),
            ..Span::default()
        }],
        ..Step::default()
    }
}

fn drawn(executor: &mut dyn Executor) -> Vec<u32> {
    executor.wait().unwrap().into_iter().map(|outcome| outcome.unwrap().token.0).collect()
}

#[test]
fn two_steps_can_be_in_flight_and_come_back_in_order() {
    let executor = &mut *gpu().load(&counting(), LIMITS).unwrap();
    executor.submit(&step(&[1, 2, 3])).unwrap();
    for token in 0..5 {
        executor.submit(&step(&[token])).unwrap();
        assert!(matches!(executor.submit(&step(&[0])), Err(DeviceError::InvalidStep(_))));
        assert_eq!(drawn(executor), if token == 0 { vec![2, 3, 4] } else { vec![token] });
    }
    assert_eq!(drawn(executor), [5]);
    assert!(matches!(executor.wait(), Err(DeviceError::InvalidStep(_))));
}

#[test]
fn kernels_are_kept_on_disk_and_a_damaged_one_is_compiled_again() {
    let folder = TempDir::new().unwrap();
    let gpu = Cuda { cache_folder: Some(folder.path().into()), ..gpu() };
    let run =
        || assert_eq!(gpu.load(&counting(), LIMITS).unwrap().run(&step(&[4])).unwrap()[0].as_ref().unwrap().token.0, 5);
    run();
    let files: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [kept, damaged, ..] = &files[..] else { panic!("{files:?}") };
    let (written, whole) = (fs::metadata(kept).unwrap().modified().unwrap(), fs::read(damaged).unwrap());
    fs::write(damaged, &whole[..whole.len() / 2]).unwrap();
    run();
    assert_eq!(
        (fs::metadata(kept).unwrap().modified().unwrap(), fs::read(damaged).unwrap().len()),
        (written, whole.len())
    );
}

#[test]
fn running_out_of_memory_names_what_it_was_for() {
    let context = Context::open(&gpu().properties).unwrap();
    let error = driver::Memory::new(&context, 1 << 50, "the weights").err().unwrap();
    assert_eq!(error.to_string(), "the device ran out of memory for the weights (1073741824 MiB)");
}

#[test]
fn the_default_pool_follows_the_share_of_memory_allowed() {
    let gpu = gpu().with_utilization(0.125);
    assert_eq!(gpu.capacity(&counting()).free_memory, Some(gpu.properties.memory / 8));
}

#[test]
fn decoding_through_a_square_matrix_of_4096_has_blocks_for_132_processors() {
    let mut graph = Graph::default();
    let table = graph.weight(Tensor::new(Dtype::Bf16, [4096, 4096], std::sync::Arc::new(vec![0; 2 << 24])));
    let x = graph.embed(table);
    graph.linear(x, table, None).unwrap();
    let (gpu, program) = (gpu(), graph.lower(Fusion::ALL).unwrap());
    let context = Context::open(&gpu.properties).unwrap();
    let executor = CudaExecutor::load(gpu.kernels(&context), context, &program, LIMITS).unwrap();
    let [_embed, _select, product] = &executor.plan.launches[..] else { panic!() };
    assert_eq!(product.shape(&Extent::of(&step(&[0]), 1), 132).1, [256, 1, 1]);
}
