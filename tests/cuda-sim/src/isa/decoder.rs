//! Takes one instruction's modifiers and operands, and builds the steps that treat each lane alike.

use std::slice;

use super::{Action, Predicate, names::Names, step, unknown};
use crate::{
    error::{Result, ensure, error},
    machine::{LANES, Lane, Register, Registers, each},
    ptx::{Instruction, Operand, Space},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Untyped bits too.
    Unsigned,
    Signed,
    Float,
    Bfloat,
}

/// A type, by its kind and its bits. A predicate has one bit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type(pub Kind, pub u32);

/// `[base+offset]`
#[derive(Clone, Copy)]
pub struct Address {
    base: Register,
    offset: u64,
    /// The address itself, if its base names a kernel parameter.
    pub parameter: Option<u64>,
}

impl Address {
    #[inline(always)]
    pub fn read(self, registers: &Registers) -> [u64; LANES] {
        let base = registers.read::<u64>(self.base);
        let width = if self.base.is_wide() { u64::MAX } else { u32::MAX.into() };
        each(|lane| base[lane].wrapping_add(self.offset) & width)
    }
}

pub struct Decoder<'d, 'a> {
    pub opcode: &'a str,
    modifiers: Vec<&'a str>,
    operands: slice::Iter<'d, Operand<'a>>,
    names: &'d mut Names<'a>,
}

impl<'d, 'a> Decoder<'d, 'a> {
    pub fn new(syntax: &'d Instruction<'a>, names: &'d mut Names<'a>) -> Self {
        let mut modifiers: Vec<_> = syntax.opcode.split('.').collect();
        Decoder { opcode: modifiers.remove(0), modifiers, operands: syntax.operands.iter(), names }
    }

    pub fn finish(self) -> Result {
        ensure!(self.modifiers.is_empty(), InvalidPtx, "unknown instruction: .{} is not emulated", self.modifiers[0]);
        ensure!(self.operands.len() == 0, InvalidPtx, "unknown instruction: it has too many operands");
        Ok(())
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        self.choose(&[(modifier, ())]).is_some()
    }

    /// Takes the first modifier that is in the table.
    pub fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let value = |modifier| table.iter().find(|(name, _)| *name == modifier).map(|&(_, value)| value);
        let (at, value) = self.modifiers.iter().enumerate().find_map(|(at, &modifier)| Some((at, value(modifier)?)))?;
        self.modifiers.remove(at);
        Some(value)
    }

    pub fn require(&mut self, modifiers: &[&str]) -> Result {
        if modifiers.iter().all(|modifier| self.take(modifier)) { Ok(()) } else { Err(unknown()) }
    }

    /// Drops the modifiers about caches and ordering, which mean nothing where one warp runs at a time.
    pub fn ignore_hints(&mut self) {
        const HINTS: [&str; 18] = [
            "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "weak", "relaxed", "acquire", "release",
            "acq_rel", "sc", "cta", "gpu", "sys",
        ];
        self.modifiers.retain(|name| !HINTS.contains(name) && !name.starts_with("L1::") && !name.starts_with("L2::"));
    }

    pub fn space(&mut self) -> Space {
        use Space::*;
        let names =
            [("global", Global), ("shared", Shared), ("shared::cta", Shared), ("local", Local), ("param", Parameter)];
        self.choose(&names).unwrap_or(Generic)
    }

    /// Takes the first type.
    pub fn data_type(&mut self) -> Result<Type> {
        let parse = |name: &str| {
            let (kind, bits) = match name.split_at_checked(1)? {
                ("p", "red") => return Some(Type(Kind::Unsigned, 1)),
                ("b", "f16") => return Some(Type(Kind::Bfloat, 16)),
                ("b" | "u", bits) => (Kind::Unsigned, bits),
                ("s", bits) => (Kind::Signed, bits),
                ("f", bits) => (Kind::Float, bits),
                _ => return None,
            };
            bits.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits)).map(|bits| Type(kind, bits))
        };
        let found = self.modifiers.iter().enumerate().find_map(|(at, name)| Some((at, parse(name)?)));
        let (at, found) = found.ok_or_else(unknown)?;
        self.modifiers.remove(at);
        Ok(found)
    }

    fn operand(&mut self) -> Result<&'d Operand<'a>> {
        self.operands.next().ok_or_else(|| error!(InvalidPtx, "an operand is missing"))
    }

    /// A vector's elements, or a lone operand.
    fn elements(&mut self) -> Result<&'d [Operand<'a>]> {
        Ok(match self.operand()? {
            Operand::Vector(elements) => elements,
            lone => slice::from_ref(lone),
        })
    }

    pub fn sources(&mut self) -> Result<Vec<Register>> {
        self.elements()?.iter().map(|element| self.names.source(element)).collect()
    }

    pub fn destinations(&mut self) -> Result<Vec<Register>> {
        self.elements()?.iter().map(|element| self.names.destination(element)).collect()
    }

    pub fn source(&mut self) -> Result<Register> {
        exactly(self.sources()?).map(|[register]| register)
    }

    pub fn destination(&mut self) -> Result<Register> {
        exactly(self.destinations()?).map(|[register]| register)
    }

    /// `d|p`, or `d` and the sink.
    pub fn destination_pair(&mut self) -> Result<[Register; 2]> {
        match self.operand()? {
            Operand::Pair(first, second) => {
                Ok([self.names.destination(&Operand::Name(first))?, self.names.destination(&Operand::Name(second))?])
            }
            lone => Ok([self.names.destination(lone)?, Register::SINK]),
        }
    }

    pub fn predicate(&mut self) -> Result<Predicate> {
        self.operand().and_then(|operand| self.names.predicate(operand))
    }

    /// An integer that may be left out. A predicate in its place is a different instruction.
    pub fn optional_count(&mut self, default: u64) -> Result<Register> {
        match self.operands.next() {
            None => self.names.source(&Operand::Bits(default)),
            Some(Operand::Name(name)) if matches!(self.names.declared(name), Some((_, 1))) => Err(unknown()),
            Some(operand) => self.names.source(operand),
        }
    }

    pub fn number(&mut self) -> Result<u64> {
        let &Operand::Bits(bits) = self.operand()? else { return Err(unknown()) };
        Ok(bits)
    }

    pub fn label(&mut self) -> Result<usize> {
        let Operand::Name(name) = self.operand()? else { return Err(unknown()) };
        self.names.label(name)
    }

    pub fn address(&mut self) -> Result<Address> {
        let &Operand::Address(ref base, offset) = self.operand()? else { return Err(unknown()) };
        let parameter = self.names.parameter(base).map(|start| offset.wrapping_add(start.into()));
        Ok(Address { base: self.names.source(base)?, offset, parameter })
    }

    pub fn unary<A: Lane, D: Lane>(&mut self, f: impl Fn(A) -> D + Send + Sync + 'static) -> Result<Action> {
        let (d, a) = (self.destination()?, self.source()?);
        Ok(lanewise(d, [a, a, a, a], move |a, _: u32, _: u32, _: u32| f(a)))
    }

    pub fn binary<A: Lane, B: Lane, D: Lane>(
        &mut self,
        f: impl Fn(A, B) -> D + Send + Sync + 'static,
    ) -> Result<Action> {
        let (d, a, b) = (self.destination()?, self.source()?, self.source()?);
        Ok(lanewise(d, [a, b, a, a], move |a, b, _: u32, _: u32| f(a, b)))
    }

    pub fn ternary<A: Lane, B: Lane, C: Lane, D: Lane>(
        &mut self,
        f: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) -> Result<Action> {
        let (d, a, b, c) = (self.destination()?, self.source()?, self.source()?, self.source()?);
        Ok(lanewise(d, [a, b, c, a], move |a, b, c, _: u32| f(a, b, c)))
    }
}

/// The step in which each lane's result is a function of its own four sources. Those it ignores are optimised away.
pub fn lanewise<A: Lane, B: Lane, C: Lane, E: Lane, D: Lane>(
    destination: Register,
    [a, b, c, e]: [Register; 4],
    f: impl Fn(A, B, C, E) -> D + Send + Sync + 'static,
) -> Action {
    Action::Step(step!(|warp, mask| {
        let registers = &mut warp.registers;
        let (a, b, c, e) = (registers.read(a), registers.read(b), registers.read(c), registers.read(e));
        let mut results = [D::default(); LANES];
        for lane in 0..LANES {
            results[lane] = f(a[lane], b[lane], c[lane], e[lane]);
        }
        registers.write(destination, mask, results);
        Ok(())
    }))
}

pub fn exactly<const N: usize>(registers: Vec<Register>) -> Result<[Register; N]> {
    registers.try_into().map_err(|_| error!(InvalidPtx, "an operand should have {N} elements"))
}
