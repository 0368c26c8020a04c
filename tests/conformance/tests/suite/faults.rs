//! The suite itself: each kind of fault is planted in a wrapper round the CPU, and must be caught and placed.

use std::{fs, ops::ControlFlow, sync::Arc};

use lockstep_conformance::{
    Arithmetic, Subject, Tolerance,
    flow::Flow,
    ops::{Attention, Case},
    replay::{Replay, Settings},
    report::Mismatch,
    table::Check,
};
use lockstep_core::{
    Capacity, Ceilings, Device, DeviceError, Drawn, Epilogue, Executor, Fusion, Graph, KvFormat, Limits, Op, Outcome,
    PageId, Position, Program, SequenceId, Span, StateKind, Step, TokenId, self_test,
};
use lockstep_cpu::Cpu;
use lockstep_models::Model;
use safetensors::SafeTensors;
use tempfile::TempDir;

use crate::fixture;

#[derive(Clone)]
struct Faulty {
    /// Runs as many ops of this graph as it was given of the right one.
    other_weights: Option<Graph>,
    before: fn(&mut Step),
    after: fn(&Program, &Step, &mut Drawn),
    /// Samples with the draws that the forward pass was given.
    early_draws: bool,
    restoring: fn(&mut Vec<(PageId, Vec<u8>)>),
}

const SOUND: Faulty =
    Faulty { other_weights: None, before: |_| (), after: |_, _, _| (), early_draws: false, restoring: |_| () };

struct FaultyExecutor {
    faults: Faulty,
    program: Program,
    inner: Box<dyn Executor>,
    submitted: Vec<Step>,
}

impl Device for Faulty {
    fn name(&self) -> String {
        "a faulty CPU".into()
    }

    fn fusions(&self) -> &'static [Fusion] {
        if self.other_weights.is_some() { &[] } else { Fusion::ALL }
    }

    fn capacity(&self, program: &Program) -> Capacity {
        Cpu::default().capacity(program)
    }

    fn load(&self, program: &Program, limits: Limits) -> Result<Box<dyn Executor>, DeviceError> {
        let ops = program.nodes().iter().filter(|node| !matches!(node.op, Op::Select { .. })).count();
        let cut = |graph: &Graph| graph.up_to(graph.nodes()[ops - 1].output).lower(&[]).unwrap();
        let program = self.other_weights.as_ref().map_or_else(|| program.clone(), cut);
        let inner = Cpu::default().load(&program, limits)?;
        Ok(Box::new(FaultyExecutor { faults: self.clone(), program, inner, submitted: Vec::new() }))
    }

    fn measure(&self) -> Result<Ceilings, DeviceError> {
        Cpu::default().measure()
    }
}

impl Executor for FaultyExecutor {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        let mut step = step.clone();
        (self.faults.before)(&mut step);
        self.inner.forward(&step).map(|()| self.submitted.push(step))
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.inner.sample(self.submitted.last().filter(|_| self.faults.early_draws).unwrap_or(step))
    }

    fn adapt(
        &mut self,
        slot: u8,
        adapter: &std::sync::Arc<lockstep_core::adapter::Adapter>,
    ) -> Result<(), DeviceError> {
        self.inner.adapt(slot, adapter)
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        self.inner.save(pages)
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.inner.saved()
    }

    fn restore(&mut self, mut pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        (self.faults.restoring)(&mut pages);
        self.inner.restore(pages)
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        let (mut outcomes, step) = (self.inner.wait()?, self.submitted.remove(0));
        outcomes.iter_mut().flatten().for_each(|drawn| (self.faults.after)(&self.program, &step, drawn));
        Ok(outcomes)
    }
}

fn flip_last_bit(drawn: &mut Drawn) {
    drawn.logits.iter_mut().for_each(|row| row[0] = f32::from_bits(row[0].to_bits() ^ 1));
}

fn mismatch(subject: Subject, device: &Faulty) -> (String, Mismatch) {
    let replay = Replay::record(subject, Settings { tokens: Some(150), seed: 0, plans: 4 }).unwrap();
    let failed = replay.check(device, Arithmetic::MatrixUnits, |_| ()).pop().unwrap();
    (failed.name, failed.mismatch.expect("the fault went unnoticed"))
}

/// The tiny checkpoint, with the sign of every other number of one tensor changed.
fn damaged(tensor: &str) -> Graph {
    let (folder, mut bytes) = (TempDir::new().unwrap(), fs::read(fixture("llama/model.safetensors")).unwrap());
    let (header, metadata) = SafeTensors::read_metadata(&bytes).unwrap();
    let (start, end) = metadata.info(tensor).unwrap().data_offsets;
    bytes[8 + header..][start..end].iter_mut().skip(1).step_by(4).for_each(|byte| *byte ^= 0x80);
    fs::write(folder.path().join("model.safetensors"), bytes).unwrap();
    fs::copy(fixture("llama/config.json"), folder.path().join("config.json")).unwrap();
    Model::open(folder.path()).unwrap().graph
}

#[test]
fn a_wrong_op_is_named_with_its_layer() {
    for (tensor, expected) in [
        ("model.embed_tokens.weight", (None, "embed", 0)),
        ("model.layers.0.mlp.down_proj.weight", (Some(0), "linear", 10)),
        ("model.layers.1.input_layernorm.weight", (Some(1), "norm", 12)),
        ("model.layers.1.self_attn.o_proj.weight", (Some(1), "linear", 16)),
        ("model.norm.weight", (None, "norm", 23)),
    ] {
        let subject = Subject::open(&fixture("llama"), |_| ControlFlow::Continue(())).unwrap();
        let (plan, mismatch) = mismatch(subject, &Faulty { other_weights: Some(damaged(tensor)), ..SOUND });
        let origin = mismatch.origin.unwrap();
        assert_eq!((&*plan, origin.step, (origin.layer, origin.op, origin.index)), ("recorded", 0, expected));
    }
}

#[test]
fn a_fault_that_begins_late_is_named_with_its_step() {
    let before = |step: &mut Step| {
        step.spans
            .iter_mut()
            .filter(|span| span.start.0 > 64)
            .for_each(|span| Arc::make_mut(&mut span.pages)[0] = span.pages[1])
    };
    let (_, mismatch) = mismatch(Subject::built_in().unwrap(), &Faulty { before, ..SOUND });
    assert!(mismatch.to_string().ends_with("it begins at step 3, layer 0, op 4 (attention, 108 wide)"), "{mismatch}");
}

#[test]
fn a_fault_in_a_recurrent_state_is_named_with_its_layer() {
    // As if a span took its state from the page that it writes.
    let before = |step: &mut Step| {
        for span in step.spans.iter_mut().filter(|span| span.start.0 == 64) {
            let (written, read) = (span.pages[span.pages.len() - 1], span.pages.len() / 2 + 3);
            Arc::make_mut(&mut span.pages)[read] = written;
        }
    };
    let subject = Subject::hybrid(&[StateKind::Window, StateKind::Recurrent], KvFormat::F16).unwrap();
    let origin = mismatch(subject, &Faulty { before, ..SOUND }).1.origin.unwrap();
    assert_eq!((origin.layer, origin.op), (Some(1), "convolve"));
}

#[test]
fn a_page_that_comes_back_wrong_from_swap_is_caught_in_a_replay() {
    let restoring = |pages: &mut Vec<(PageId, Vec<u8>)>| pages.iter_mut().for_each(|(_, contents)| contents.fill(0));
    let (plan, mismatch) = mismatch(Subject::built_in().unwrap(), &Faulty { restoring, ..SOUND });
    assert_eq!((&*plan, mismatch.origin.map(|origin| origin.op)), ("recorded", Some("attention")));
}

#[test]
fn an_op_whose_last_bit_depends_on_the_step_is_caught_whatever_its_tolerance() {
    let after = |_: &Program, step: &Step, drawn: &mut Drawn| {
        if step.token_count() > 4 {
            flip_last_bit(drawn);
        }
    };
    let cases = Check::all().filter_map(|check| match check {
        Check::Op(case @ Case::Attention(Attention { lengths: [.., a, b] | [a, b, _], .. })) if a == b => Some(case),
        Check::Op(case @ (Case::Indexed(_) | Case::Recurrent(_) | Case::Linear { depth: ..600, .. })) => Some(case),
        _ => None,
    });
    for case in cases {
        let failure = case.check(&Faulty { after, ..SOUND }, Tolerance::F32).expect_err(&case.name());
        assert!(failure.to_string().contains("the same inputs gave other bits"), "{}: {failure}", case.name());
    }
}

#[test]
fn one_bit_that_depends_on_the_plan_is_caught() {
    let after = |program: &Program, step: &Step, drawn: &mut Drawn| {
        if program.layers().len() == 2 && step.token_count() > 40 {
            flip_last_bit(drawn);
        }
    };
    let (plan, mismatch) = mismatch(Subject::built_in().unwrap(), &Faulty { after, ..SOUND });
    let origin = mismatch.origin.unwrap();
    assert!(plan.starts_with("random") && (origin.layer, origin.op) == (Some(1), "attention"), "{plan}: {origin}");
}

#[test]
fn one_bit_that_is_not_the_cpus_is_caught_if_it_must_be_exact() {
    let after = |program: &Program, _: &Step, drawn: &mut Drawn| {
        if program.layers().len() == 2 {
            flip_last_bit(drawn);
        }
    };
    let replay =
        Replay::record(Subject::built_in().unwrap(), Settings { tokens: Some(20), seed: 0, plans: 1 }).unwrap();
    let failure = |arithmetic| replay.check(&Faulty { after, ..SOUND }, arithmetic, |_| ()).pop().unwrap().mismatch;
    assert!(failure(Arithmetic::Rounded).is_none());
    let origin = failure(Arithmetic::Exact).unwrap().origin.unwrap();
    assert_eq!((origin.layer, origin.op), (Some(1), "attention"));
}

#[test]
fn the_self_test_names_the_op_with_a_wrong_bit() {
    fn column<const AT: usize>(_: &Program, _: &Step, drawn: &mut Drawn) {
        drawn.logits.iter_mut().for_each(|row| row[AT] = row[AT].next_up());
    }
    let logprob = |_: &Program, _: &Step, drawn: &mut Drawn| {
        drawn.logprobs.iter_mut().for_each(|all| all.top[3].1 = all.top[3].1.next_up())
    };
    for (faulty, op) in [
        (Faulty { after: column::<95>, ..SOUND }, "norm"),
        (Faulty { after: column::<96>, ..SOUND }, "f16 product"),
        (Faulty { after: column::<287>, ..SOUND }, "quantised product"),
        (Faulty { after: column::<367>, ..SOUND }, "attention"),
        (Faulty { after: logprob, ..SOUND }, "sampling"),
    ] {
        let refusal = self_test::check(&faulty, KvFormat::F16).unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("its {op} gives")), "{refusal}");
    }
}

#[test]
fn a_wrong_choice_from_the_right_logits_is_blamed_on_no_op() {
    let after = |_: &Program, _: &Step, drawn: &mut Drawn| drawn.logprobs.iter_mut().for_each(|all| all.top.swap(0, 1));
    let (_, mismatch) = mismatch(Subject::built_in().unwrap(), &Faulty { after, ..SOUND });
    assert!(mismatch.what.contains("the best token is") && mismatch.origin.is_none(), "{mismatch}");
}

#[test]
fn one_bit_that_a_fusion_changes_is_caught() {
    let after = |program: &Program, _: &Step, drawn: &mut Drawn| {
        if program
            .nodes()
            .iter()
            .any(|node| matches!(node.op, Op::Linear { epilogue, .. } if epilogue != Epilogue::None))
        {
            flip_last_bit(drawn);
        }
    };
    let fusions: Vec<_> = Check::all().filter(|check| matches!(check, Check::Fusion(_))).collect();
    assert!(!fusions.is_empty());
    for check in fusions {
        assert!(check.run(&Faulty { after, ..SOUND }, Arithmetic::MatrixUnits).is_err(), "{}", check.name());
    }
}

/// As if a row that pads a decode step were written to the start of the pool.
#[test]
fn a_stray_write_is_caught() {
    let before = |step: &mut Step| {
        if step.token_count() == 1 {
            let (tokens, pages) = (vec![TokenId(9)], vec![PageId(0)]);
            step.spans.push(Span {
                sequence: SequenceId(99),
                start: Position(0),
                tokens: tokens.into(),
                pages: pages.into(),
                draws: Default::default(),
                ..Span::default()
            });
        }
    };
    for check in Check::all().filter(|check| matches!(check, Check::Guard(..))) {
        let failure = check.run(&Faulty { before, ..SOUND }, Arithmetic::MatrixUnits).unwrap_err();
        assert!(failure.to_string().starts_with("step 7, draw 0"), "{failure}");
    }
}

#[test]
fn each_flow_catches_its_faults() {
    let placeholder = |step: &mut Step| step.spans.iter_mut().for_each(|span| span.fed = None);
    let first_draw = |step: &mut Step| step.spans.iter_mut().for_each(|span| span.fed = span.fed.map(|_| 0));
    // As if each span ran to the end before the next one began.
    let in_turn = |step: &mut Step| {
        if let [reader, writer, ..] = &mut step.spans[..]
            && writer.start.0 == 0
            && reader.pages[0] == writer.pages[0]
        {
            Arc::make_mut(&mut reader.pages)[0] = PageId(1);
        }
    };
    let first_half = |pages: &mut Vec<(PageId, Vec<u8>)>| {
        pages.iter_mut().for_each(|(_, contents)| {
            let half = contents.len() / 2;
            contents[half..].fill(0);
        })
    };
    // As if a span wrote its state back to the snapshot that it went on from.
    let in_place = |step: &mut Step| {
        if let Some(span) = step.spans.last_mut().filter(|span| span.start.0 == 32) {
            Arc::make_mut(&mut span.pages)[8] = span.pages[7];
        }
    };
    fn every_third<const KIND: usize>(pages: &mut Vec<(PageId, Vec<u8>)>) {
        *pages = pages.drain(..).enumerate().filter(|(index, _)| index % 3 != KIND).map(|(_, page)| page).collect();
    }
    for (flow, faulty, expected) in [
        (Flow::Fed, Faulty { before: placeholder, ..SOUND }, "step 1, draw 0"),
        (Flow::Fed, Faulty { before: first_draw, ..SOUND }, "step 1, draw 0"),
        (Flow::Fed, Faulty { early_draws: true, ..SOUND }, "invalid step: a given token"),
        (Flow::FedAstray, Faulty { before: first_draw, ..SOUND }, "step 0, draw 0"),
        (Flow::Shared, Faulty { before: in_turn, ..SOUND }, "step 0, draw 0"),
        (Flow::Swapped, Faulty { restoring: first_half, ..SOUND }, "step 1, draw 0"),
        (Flow::Swapped, Faulty { restoring: |pages| drop(pages.pop()), ..SOUND }, "step 1, draw 0"),
        (Flow::Resumed, Faulty { before: placeholder, ..SOUND }, "step 2, draw 0"),
        (Flow::Resumed, Faulty { before: in_place, ..SOUND }, "step 2, draw 0"),
        (Flow::SwappedPools(KvFormat::F16), Faulty { restoring: every_third::<0>, ..SOUND }, "step 1, draw 0"),
        (Flow::SwappedPools(KvFormat::Q4), Faulty { restoring: every_third::<1>, ..SOUND }, "step 1, draw 0"),
        (Flow::SwappedPools(KvFormat::F16), Faulty { restoring: every_third::<2>, ..SOUND }, "step 1, draw 0"),
        (Flow::RefusedPools, Faulty { restoring: Vec::clear, ..SOUND }, "restoring a page of another"),
        (Flow::Refused, Faulty { before: placeholder, ..SOUND }, "a token fed from"),
        (Flow::Refused, Faulty { restoring: |pages| pages.truncate(1), ..SOUND }, "restoring outside"),
    ] {
        flow.check(&SOUND).unwrap();
        let failure = flow.check(&faulty).unwrap_err().to_string();
        assert!(failure.starts_with(expected), "{}: {failure}", flow.name());
    }
}
