//! The syntax of PTX, and one rewrite of it. Nothing here runs an instruction.

mod fuse;
mod lexer;
mod parser;

pub use fuse::{Fusing, fuse};
pub use parser::parse;

pub struct Module<'a> {
    /// The number in `.target sm_90`.
    pub architecture: u32,
    pub variables: Vec<Variable<'a>>,
    pub entries: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub name: &'a str,
    pub parameters: Vec<Variable<'a>>,
    /// From `.maxntid`, which `__launch_bounds__` sets.
    pub max_threads: Option<u32>,
    pub body: Vec<Statement<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Parameter,
    /// Any of the others, told apart by the address.
    Generic,
}

#[derive(Clone, Copy)]
pub struct Variable<'a> {
    pub space: Space,
    pub name: &'a str,
    pub alignment: u32,
    /// None for dynamic shared memory.
    pub bytes: Option<u32>,
}

pub enum Statement<'a> {
    Open,
    Close,
    /// One register, or with a count the family that `%r<9>` declares.
    Registers {
        name: &'a str,
        count: Option<u32>,
        bits: u32,
    },
    Variable(Variable<'a>),
    Label(&'a str),
    Instruction(Instruction<'a>),
}

pub struct Instruction<'a> {
    pub guard: Option<Operand<'a>>,
    /// With its modifiers, as in `ld.global.v4.u32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
    pub text: &'a str,
}

pub enum Operand<'a> {
    Name(&'a str),
    /// `!p`
    Not(&'a str),
    /// `d|p`
    Pair(&'a str, &'a str),
    /// An integer in two's complement, or the bits of a float.
    Bits(u64),
    /// `[base+offset]`
    Address(Box<Operand<'a>>, u64),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
}
