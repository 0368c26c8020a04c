//! Hands work to a thread of the executor's own, which does it in order as worker 0 of the pool.
//!
//! Between pieces of work that thread spins briefly and then sleeps, as the pool's helpers do. A caller that waits
//! sleeps at once, and so leaves every core to the kernels. A panic ends the thread, and the closed channels then
//! report the device as lost.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{Receiver, Sender, channel},
    },
    thread::{self, JoinHandle},
    time::Instant,
};

use lockstep_core::{
    Checker, DeviceError, Draw, Executor, Limits, Outcome, PageId, Pools, Program, Step, adapter::Adapter,
};

use crate::{batch::Batch, cache, ops::Machine, pool::stay_awake_until, runner::Runner, simd::Simd};

pub struct CpuExecutor {
    checker: Checker,
    pages: Pools<usize>,
    work: Sender<Work>,
    outcomes: Receiver<Vec<Outcome>>,
    contents: Receiver<Vec<Vec<u8>>>,
    closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<Option<()>>>,
}

enum Work {
    Forward(Batch),
    Sample(Vec<Draw>),
    Save(Vec<PageId>),
    Restore(Vec<(PageId, Vec<u8>)>),
    Copy(Vec<[PageId; 2]>),
    Adapt(u8, Arc<Adapter>),
    Profile(Batch, Vec<Draw>, Sender<Vec<Instant>>),
    Close,
}

/// The thread's end of the executor.
struct Desk {
    work: Receiver<Work>,
    outcomes: Sender<Vec<Outcome>>,
    contents: Sender<Vec<Vec<u8>>>,
    closing: Arc<AtomicBool>,
}

impl Desk {
    /// Nothing once the executor is closing, whatever is still queued.
    fn next(&self) -> Option<Work> {
        let mut next = None;
        stay_awake_until(|| {
            next = self.work.try_recv().ok();
            next.is_some()
        });
        next.or_else(|| self.work.recv().ok()).filter(|_| !self.closing.load(Relaxed))
    }

    fn serve(&self, mut runner: Runner<impl Simd>) -> Option<()> {
        loop {
            match self.next()? {
                Work::Forward(batch) => runner.forward(batch, || !self.closing.load(Relaxed)),
                Work::Sample(draws) => self.outcomes.send(runner.sample(&draws)).ok()?,
                Work::Save(pages) => {
                    let contents =
                        pages.into_iter().map(|page| runner.cache.page_mut(page).map(|part| &*part).concat());
                    self.contents.send(contents.collect()).ok()?;
                }
                Work::Restore(pages) => {
                    for (page, contents) in pages {
                        let [layers, trace] = runner.cache.page_mut(page);
                        trace.copy_from_slice(&contents[layers.len()..]);
                        layers.copy_from_slice(&contents[..layers.len()]);
                    }
                }
                Work::Copy(pages) => pages.into_iter().for_each(|pair| runner.cache.copy(pair)),
                Work::Adapt(slot, adapter) => runner.adapt(slot, &adapter),
                Work::Profile(batch, draws, times) => times.send(runner.profile(batch, &draws)).ok()?,
                Work::Close => return None,
            }
        }
    }
}

impl CpuExecutor {
    pub fn load(machine: Machine<impl Simd>, program: &Program, limits: Limits) -> Result<Self, DeviceError> {
        let runner = Runner::load(machine, program, limits)?;
        Self::start(Checker::new(program, limits, cache::page_bytes(program)), limits.pages, move |desk| {
            desk.serve(runner)
        })
    }

    fn start(
        checker: Checker,
        pages: Pools<usize>,
        serve: impl FnOnce(Desk) -> Option<()> + Send + 'static,
    ) -> Result<Self, DeviceError> {
        let ((work, queued), (drawn, outcomes), (copied, contents)) = (channel(), channel(), channel());
        let closing = Arc::new(AtomicBool::new(false));
        let desk = Desk { work: queued, outcomes: drawn, contents: copied, closing: closing.clone() };
        let thread = thread::Builder::new().name("lockstep-cpu-0".into()).spawn(move || serve(desk));
        let thread = thread.map_err(|cause| DeviceError::Unavailable(format!("could not start a thread: {cause}")))?;
        Ok(CpuExecutor { checker, pages, work, outcomes, contents, closing, thread: Some(thread) })
    }
}

fn lost<E>(_closed: E) -> DeviceError {
    DeviceError::Lost("a CPU kernel panicked".into())
}

impl Executor for CpuExecutor {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.checker.forward(step)?;
        self.work.send(Work::Forward(Batch::new(step, self.checker.nodes(step), &self.pages))).map_err(lost)
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.checker.sample(step)?;
        self.work.send(Work::Sample(step.draws().cloned().collect())).map_err(lost)
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.checker.wait()?;
        self.outcomes.recv().map_err(lost)
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        self.checker.save(pages)?;
        self.work.send(Work::Save(pages.to_vec())).map_err(lost)
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.checker.saved()?;
        self.contents.recv().map_err(lost)
    }

    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        self.checker.restore(&pages)?;
        self.work.send(Work::Restore(pages)).map_err(lost)
    }

    fn copy(&mut self, pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        self.checker.copy(pages)?;
        self.work.send(Work::Copy(pages.to_vec())).map_err(lost)
    }

    fn adapt(&mut self, slot: u8, adapter: &Arc<Adapter>) -> Result<(), DeviceError> {
        self.checker.adapt(slot, adapter)?;
        self.work.send(Work::Adapt(slot, adapter.clone())).map_err(lost)
    }

    fn profile(&mut self, step: &Step) -> Result<Vec<Instant>, DeviceError> {
        self.checker.alone(step)?;
        self.checker.sample(step).and_then(|()| self.checker.wait())?;
        let (sender, times) = channel();
        self.work
            .send(Work::Profile(
                Batch::new(step, self.checker.nodes(step), &self.pages),
                step.draws().cloned().collect(),
                sender,
            ))
            .map_err(lost)?;
        times.recv().map_err(lost)
    }
}

impl Drop for CpuExecutor {
    fn drop(&mut self) {
        self.closing.store(true, Relaxed);
        // Either fails only if the thread has panicked, and then it has freed everything already.
        self.work.send(Work::Close).ok();
        self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use lockstep_core::{Choice, Dtype, Graph, Position, SequenceId, Span, Tensor, TokenId};

    use super::*;
    use crate::{Isa, pool::Pool, simd::with_simd};

    const LIMITS: Limits = Limits { step_tokens: 1, step_draws: 1, context: 1, pages: Pools::full(1) };

    fn program() -> Program {
        let mut graph = Graph::default();
        let table = graph.weight(Tensor::from_values(Dtype::F32, [2, 2], &[0.0, 1.0, 1.0, 0.0]));
        graph.embed(table);
        graph.lower(&[]).unwrap()
    }

    fn step(token: u32) -> Step {
        let (tokens, pages, draws) = (vec![TokenId(token)], vec![PageId(0)], vec![Choice::Greedy.into()]);
        Step {
            spans: vec![Span {
                sequence: SequenceId(0),
                start: Position(0),
                tokens: tokens.into(),
                pages: pages.into(),
                draws: draws.into(),
                ..Span::default()
            }],
            ..Step::default()
        }
    }

    #[test]
    fn a_panic_in_a_kernel_loses_the_device_and_spares_the_step_before() {
        let pool = Pool::new(NonZeroUsize::new(2).unwrap()).unwrap();
        let loaded =
            with_simd!(Isa::available()[0], |simd| CpuExecutor::load(Machine { simd, pool }, &program(), LIMITS));
        let mut executor = loaded.unwrap();
        executor.submit(&step(0)).unwrap();
        executor.work.send(Work::Forward(Batch::new(&step(1 << 20), 0..1, &LIMITS.pages))).unwrap();
        assert_eq!(executor.wait().unwrap()[0].as_ref().unwrap().token, TokenId(1));
        assert!(matches!(executor.run(&step(0)), Err(DeviceError::Lost(_))));
    }

    #[test]
    fn steps_are_queued_without_waiting_and_never_run_once_the_executor_is_dropped() {
        let (report, ran) = channel();
        let late = move |desk: Desk| {
            while !desk.closing.load(Relaxed) {
                thread::yield_now();
            }
            report.send(desk.next().is_some()).ok()
        };
        let mut executor =
            CpuExecutor::start(Checker::new(&program(), LIMITS, Pools::default()), LIMITS.pages, late).unwrap();
        (0..2).for_each(|token| executor.submit(&step(token)).unwrap());
        drop(executor);
        assert_eq!(ran.try_recv(), Ok(false));
    }
}
