//! Runs one warp through its branches.
//!
//! Lanes at the same instruction form a path. The path that is furthest behind runs, and paths merge when they meet.
//! An instruction that needs other lanes holds its path until they arrive, wherever the compiler has put their code.

use super::{Fault, Mask, Warp, fault, lanes};
use crate::{
    error::error,
    isa::{Action, Instruction, Members},
};

#[derive(Clone, Copy)]
struct Path {
    at: usize,
    mask: Mask,
    /// The lanes that the path is held for, itself included. Zero if it can run.
    awaits: Mask,
}

#[derive(Default)]
pub struct Paths(Vec<Path>);

/// A fault, and the index of its instruction.
pub type Stop = (usize, Box<Fault>);

impl Paths {
    pub fn start(&mut self, mask: Mask) {
        self.0.clear();
        self.add(0, mask);
    }

    /// Runs to the next barrier and returns its index, or to the end.
    pub fn run(&mut self, code: &[Instruction], warp: &mut Warp) -> Result<Option<usize>, Stop> {
        while !self.0.is_empty() {
            let live = self.0.iter().fold(0, |live, path| live | path.mask);
            let ready = self.0.iter().enumerate().filter(|(_, path)| path.awaits & live & !path.mask == 0);
            let Some((index, _)) = ready.min_by_key(|(_, path)| path.at) else {
                self.release_warp_barriers(code, live)?;
                continue;
            };
            let path = self.0.swap_remove(index);
            if let Some(barrier) = self.follow(path, live, code, warp)? {
                return Ok(Some(barrier));
            }
        }
        Ok(None)
    }

    /// Runs a path until it branches, is held, or meets another.
    fn follow(&mut self, path: Path, live: Mask, code: &[Instruction], warp: &mut Warp) -> Result<Option<usize>, Stop> {
        let end = self.0.iter().map(|other| other.at).filter(|&at| at > path.at).fold(code.len(), usize::min);
        for (at, instruction) in (path.at..end).zip(&code[path.at..end]) {
            let active = match instruction.guard {
                None => path.mask,
                Some(guard) => path.mask & guard.mask(&warp.registers),
            };
            if active == 0 {
                continue;
            }
            let (members, step) = match &instruction.action {
                Action::Step(step) => {
                    step(warp, active).map_err(|fault| (at, fault))?;
                    continue;
                }
                Action::Branch(target) => {
                    self.add(*target, active);
                    self.add(at + 1, path.mask & !active);
                    return Ok(None);
                }
                Action::Exit => {
                    self.add(at + 1, path.mask & !active);
                    return Ok(None);
                }
                Action::Collective(members, step) => (*members, Some(step)),
                Action::WarpBarrier(members) => (Members::Named(*members), None),
                Action::Barrier => (Members::Live, None),
            };
            let awaits = members.of(warp, active, live).map_err(|fault| (at, fault))?;
            if awaits & !active != 0 {
                self.0.push(Path { at, mask: active, awaits });
                self.add(at + 1, path.mask & !active);
                return Ok(None);
            }
            if let Some(step) = step {
                step(warp, active).map_err(|fault| (at, fault))?;
            } else if matches!(instruction.action, Action::Barrier) {
                self.add(at + 1, path.mask);
                return Ok(Some(at));
            }
        }
        self.add(end, path.mask);
        Ok(None)
    }

    fn add(&mut self, at: usize, mask: Mask) {
        match self.0.iter_mut().find(|path| path.at == at) {
            _ if mask == 0 => {}
            Some(path) => *path = Path { at, mask: path.mask | mask, awaits: 0 },
            None => self.0.push(Path { at, mask, awaits: 0 }),
        }
    }

    /// When every path is held, the only way on is for `bar.warp.sync` instructions in different places to match.
    fn release_warp_barriers(&mut self, code: &[Instruction], live: Mask) -> Result<(), Stop> {
        let waiting = |path: &&Path| matches!(code[path.at].action, Action::WarpBarrier(_));
        let arrived = self.0.iter().filter(waiting).fold(0, |arrived, path| arrived | path.mask);
        let (released, held): (Vec<Path>, _) =
            self.0.iter().partition(|path| waiting(path) && path.awaits & live & !arrived == 0);
        if released.is_empty() {
            let Path { at, mask, awaits } = held[0];
            let error = error!(IllegalInstruction, "lanes {:#010x} of the warp never arrive", awaits & live & !mask);
            return Err((at, fault(lanes(mask).next().unwrap_or(0), error)));
        }
        self.0 = held;
        released.iter().for_each(|path| self.add(path.at + 1, path.mask));
        Ok(())
    }
}
