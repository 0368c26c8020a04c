//! Runs a kernel's grid.
//!
//! Each warp runs as far as it can before the next one starts, so a warp that should have waited at a barrier finds
//! poison or stale data.

use std::sync::Arc;

use super::{
    Copies, Global, LANES, Mask, POISON, Registers, Row, Special, Warp, each, fault,
    scheduler::{Paths, Stop},
};
use crate::{
    error::{Error, Result, ensure, error},
    isa::Kernel,
    limits,
    stats::Counters,
};

pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub parameters: Vec<u8>,
}

/// What a warp keeps while the others run, apart from its registers.
#[derive(Default)]
struct Resident {
    paths: Paths,
    copies: Copies,
    local: Vec<u8>,
}

impl Launch {
    /// Checks the launch's shape, given how much dynamic shared memory its function may have.
    pub fn check(&self, dynamic_limit: u32) -> Result {
        let (Launch { grid, block, dynamic_shared, .. }, Kernel { name, max_threads, .. }) = (self, &*self.kernel);
        let fits = |size: &[u32; 3], limit: [u32; 3]| (0..3).all(|axis| (1..=limit[axis]).contains(&size[axis]));
        ensure!(fits(grid, limits::GRID), InvalidValue, "{name} cannot have a grid of {grid:?}");
        ensure!(fits(block, limits::BLOCK), InvalidValue, "{name} cannot have a block of {block:?}");
        let threads = self.threads() as u32;
        ensure!(threads <= *max_threads, InvalidValue, "{name} may have {max_threads} threads, not {threads}");
        ensure!(
            *dynamic_shared <= dynamic_limit,
            InvalidValue,
            "{name} may have {dynamic_limit} bytes of dynamic shared memory, not {dynamic_shared}"
        );
        let registers = u64::from(self.kernel.registers).next_multiple_of(8) * u64::from(threads.next_multiple_of(32));
        ensure!(registers <= limits::BLOCK_REGISTERS.into(), OutOfResources, "{name} needs {registers} registers");
        Ok(())
    }

    /// `rows` is scratch space for the registers, which hold leftovers until they are written, as on a GPU.
    pub fn run(
        &self,
        global: &mut Global,
        rows: &mut Vec<Row>,
        mut counters: Option<&mut Counters>,
        reverse: bool,
    ) -> Result {
        let kernel = &*self.kernel;
        let mut residents: Vec<_> = (0..self.threads().div_ceil(LANES)).map(|_| Resident::default()).collect();
        rows.resize(rows.len().max(residents.len() * kernel.rows), Row::default());
        let mut files: Vec<_> = rows.chunks_exact_mut(kernel.rows).take(residents.len()).collect();
        files.iter_mut().enumerate().for_each(|(warp, file)| self.set_constants(warp, file));
        let mut shared = vec![0; (kernel.static_shared + self.dynamic_shared) as usize];

        for block in order(self.grid.iter().map(|&size| size as usize).product(), reverse) {
            let block = coordinates(block, self.grid);
            shared.fill(POISON);
            for (warp, (resident, file)) in residents.iter_mut().zip(&mut files).enumerate() {
                resident.paths.start(Mask::MAX >> ((warp + 1) * LANES).saturating_sub(self.threads()));
                resident.copies.clear();
                resident.local.clear();
                resident.local.resize(kernel.local as usize * LANES, POISON);
                set_vector(file, Special::BLOCK, |_| block);
            }
            loop {
                let mut barrier = None;
                for index in order(residents.len(), reverse) {
                    let Resident { paths, copies, local } = &mut residents[index];
                    let mut warp = Warp {
                        registers: Registers(files[index]),
                        counters: counters.as_deref_mut(),
                        shared: &mut shared,
                        parameters: &self.parameters,
                        copies,
                        global,
                        local,
                    };
                    let reached = paths.run(&kernel.code, &mut warp).and_then(|reached| agree(barrier, reached));
                    barrier = reached.map_err(|stop| self.explain(stop, block, index))?;
                }
                if barrier.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn threads(&self) -> usize {
        self.block.iter().product::<u32>() as usize
    }

    fn set_constants(&self, warp: usize, file: &mut [Row]) {
        file[Special::LANE as usize] = each(|lane| lane as u32);
        set_vector(file, Special::THREAD, |lane| coordinates(warp * LANES + lane, self.block));
        set_vector(file, Special::BLOCK_SIZE, |_| self.block);
        set_vector(file, Special::GRID_SIZE, |_| self.grid);
        for &(row, value) in &self.kernel.constants {
            file[row as usize] = [value; LANES];
        }
    }

    fn explain(&self, (at, fault): Stop, block: [u32; 3], warp: usize) -> Error {
        let thread = coordinates(warp * LANES + fault.lane, self.block);
        let (name, text, what) = (&self.kernel.name, &self.kernel.code[at].text, &fault.error.message);
        Error { message: format!("{name}: `{text}`: block {block:?}, thread {thread:?}: {what}"), ..fault.error }
    }
}

/// The warps that have not exited must all be at the same `__syncthreads()`.
fn agree(others: Option<usize>, reached: Option<usize>) -> std::result::Result<Option<usize>, Stop> {
    match (others, reached) {
        (Some(others), Some(at)) if others != at => {
            Err((at, fault(0, error!(IllegalInstruction, "other warps of the block are at a different barrier"))))
        }
        _ => Ok(others.or(reached)),
    }
}

fn order(count: usize, reverse: bool) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| if reverse { count - 1 - index } else { index })
}

fn coordinates(index: usize, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(|size| size as usize);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

fn set_vector(file: &mut [Row], first: u32, value: impl Fn(usize) -> [u32; 3]) {
    let values = each(value);
    for axis in 0..3 {
        file[first as usize + axis] = each(|lane| values[lane][axis]);
    }
}
