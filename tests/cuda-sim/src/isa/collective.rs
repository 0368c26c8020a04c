//! Instructions that involve other threads: barriers, shuffles and votes.

use super::{Action, decoder::Decoder, step, unknown};
use crate::{
    error::{Result, error},
    machine::{LANES, Mask, Outcome, Register, Warp, each, fault, lanes},
};

/// The lanes that must reach an instruction before any of them runs it.
#[derive(Clone, Copy)]
pub enum Members {
    /// Those in a member mask that have not exited.
    Named(Register),
    /// Those that have not exited.
    Live,
    /// All 32.
    All,
}

impl Members {
    pub fn of(self, warp: &Warp, active: Mask, live: Mask) -> Outcome<Mask> {
        match self {
            Members::Named(register) => {
                let masks = warp.registers.read::<u32>(register);
                if masks == [Mask::MAX; LANES] {
                    return Ok(live);
                }
                lanes(active).try_fold(0, |members, lane| match masks[lane] >> lane & 1 {
                    0 => Err(fault(lane, error!(IllegalInstruction, "the member mask leaves this thread out"))),
                    _ => Ok(members | masks[lane] & live),
                })
            }
            Members::All if live != Mask::MAX => {
                let error = error!(IllegalInstruction, "it needs a whole warp, and lanes {:#010x} are missing", !live);
                Err(fault(active.trailing_zeros() as usize, error))
            }
            Members::Live | Members::All => Ok(live),
        }
    }
}

pub fn decode(d: &mut Decoder) -> Result<Action> {
    match d.opcode {
        "shfl" => shuffle(d),
        "vote" => vote(d),
        "activemask" => {
            d.require(&["b32"])?;
            let result = d.destination()?;
            Ok(Action::Step(step!(|warp, mask| {
                warp.registers.write(result, mask, [mask; LANES]);
                Ok(())
            })))
        }
        "membar" | "fence" => {
            d.ignore_hints();
            d.take("gl");
            Ok(Action::Step(Box::new(|_, _| Ok(()))))
        }
        "trap" => Ok(Action::Step(Box::new(|_, mask| {
            Err(fault(mask.trailing_zeros() as usize, error!(LaunchFailed, "the kernel trapped")))
        }))),
        _ => {
            d.require(&["sync"])?;
            if d.take("warp") {
                return d.source().map(Action::WarpBarrier);
            }
            d.take("cta");
            d.take("aligned");
            d.number().map(|_| Action::Barrier)
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// A lane that reads from one that takes no part gets poison.
fn shuffle(d: &mut Decoder) -> Result<Action> {
    use Shuffle::*;
    d.require(&["sync", "b32"])?;
    let mode = d.choose(&[("up", Up), ("down", Down), ("bfly", Butterfly), ("idx", Index)]).ok_or_else(unknown)?;
    let ([result, valid], a, b, c, members) =
        (d.destination_pair()?, d.source()?, d.source()?, d.source()?, d.source()?);
    let step = step!(|warp, mask| {
        let registers = &mut warp.registers;
        let (a, members) = (registers.read::<u32>(a), registers.read::<u32>(members));
        let (b, c) = (registers.read::<i32>(b), registers.read::<i32>(c));
        // The lane to read from, or -1 if it is out of range.
        let from = each(|lane| {
            let (own, b, clamp, segment) = (lane as i32, b[lane] & 31, c[lane] & 31, c[lane] >> 8 & 31);
            let bound = own & segment | clamp & !segment;
            let from = match mode {
                Up => own - b,
                Down => own + b,
                Butterfly => own ^ b,
                Index => own & segment | b & !segment,
            };
            let in_range = if mode == Up { from >= bound } else { from <= bound };
            if in_range { from } else { -1 }
        });
        let values = each(|lane| {
            let from = if from[lane] < 0 { lane } else { from[lane] as usize % LANES };
            a[from] | ((mask & members[lane]) >> from & 1).wrapping_sub(1)
        });
        registers.write(result, mask, values);
        registers.write(valid, mask, each(|lane| from[lane] >= 0));
        Ok(())
    });
    Ok(Action::Collective(Members::Named(members), step))
}

fn vote(d: &mut Decoder) -> Result<Action> {
    type Tally = fn(Mask, Mask) -> u32;
    let tallies: [(&str, Tally); 4] = [
        ("ballot", |ayes, _| ayes),
        ("any", |ayes, _| (ayes != 0).into()),
        ("all", |ayes, voters| (ayes == voters).into()),
        ("uni", |ayes, voters| (ayes == 0 || ayes == voters).into()),
    ];
    d.require(&["sync"])?;
    d.data_type()?;
    let tally = d.choose(&tallies).ok_or_else(unknown)?;
    let (result, predicate, members) = (d.destination()?, d.predicate()?, d.source()?);
    let step = step!(|warp, mask| {
        let (ayes, members) = (predicate.mask(&warp.registers), warp.registers.read::<u32>(members));
        warp.registers.write(result, mask, each(|lane| tally(ayes & mask & members[lane], mask & members[lane])));
        Ok(())
    });
    Ok(Action::Collective(Members::Named(members), step))
}
