//! Resolves a kernel's names: registers and constants to rows, variables to addresses, labels to instructions.
//!
//! Rows and addresses are given out at first use, so what a kernel declares and never names takes no room.

use std::{collections::HashMap, ops::Range};

use super::{Instruction, Kernel, Predicate};
use crate::{
    error::{Result, ensure, error},
    limits,
    machine::{Register, Special},
    ptx::{Entry, Module, Operand, Space, Statement, Variable},
};

/// A name, and the number of the scope that declares it.
type Scoped<'a> = (usize, &'a str);

#[derive(Clone, Copy)]
enum Declaration<'a> {
    Registers { count: Option<u32>, bits: u32 },
    Variable(Variable<'a>),
    Label(usize),
}

#[derive(Default)]
pub struct Names<'a> {
    declarations: HashMap<Scoped<'a>, Declaration<'a>>,
    /// The open scopes, innermost last, and how many have been opened.
    scopes: Vec<usize>,
    opened: usize,
    resolved: HashMap<Scoped<'a>, Register>,
    /// Each parameter's offset.
    arguments: HashMap<&'a str, u32>,
    constants: HashMap<u32, u32>,
    rows: u32,
    parameters: Vec<Range<usize>>,
    parameter_bytes: u32,
    shared_bytes: u32,
    local_bytes: u32,
    dynamic_alignment: u32,
}

impl<'a> Names<'a> {
    pub fn new(module: &Module<'a>, entry: &Entry<'a>) -> Result<Names<'a>> {
        let mut names = Names { scopes: vec![0], rows: Special::ROWS, dynamic_alignment: 1, ..Names::default() };
        for variable in module.variables.iter().chain(&entry.parameters) {
            names.declarations.insert((0, variable.name), Declaration::Variable(*variable));
        }
        for parameter in &entry.parameters {
            let start = names.place(parameter)?;
            names.arguments.insert(parameter.name, start);
            names.parameters.push(start as usize..names.parameter_bytes as usize);
        }
        let mut instructions = 0;
        for statement in &entry.body {
            names.pass(statement);
            let (name, declaration) = match *statement {
                Statement::Registers { name, count, bits } => (name, Declaration::Registers { count, bits }),
                Statement::Variable(variable) => (variable.name, Declaration::Variable(variable)),
                Statement::Label(name) => (name, Declaration::Label(instructions)),
                _ => {
                    instructions += usize::from(matches!(statement, Statement::Instruction(_)));
                    continue;
                }
            };
            names.declarations.insert((names.scopes[names.scopes.len() - 1], name), declaration);
        }
        names.opened = 0;
        Ok(names)
    }

    /// Follows the scopes as the kernel's statements go by.
    pub fn pass(&mut self, statement: &Statement) {
        match statement {
            Statement::Open => {
                self.opened += 1;
                self.scopes.push(self.opened);
            }
            Statement::Close => drop(self.scopes.pop()),
            _ => {}
        }
    }

    pub fn into_kernel(self, entry: &Entry, code: Vec<Instruction>) -> Result<Kernel> {
        let static_shared = self.shared_bytes.next_multiple_of(self.dynamic_alignment);
        ensure!(static_shared <= limits::SHARED_BYTES, InvalidPtx, "{static_shared} bytes of static shared memory");
        let fixed = [(Special::ZERO, 0), (Special::DYNAMIC_SHARED, limits::SHARED_RESERVED + static_shared)];
        Ok(Kernel {
            name: entry.name.into(),
            code,
            rows: self.rows as usize,
            constants: self.constants.into_iter().map(|(value, row)| (row, value)).chain(fixed).collect(),
            parameters: self.parameters,
            static_shared,
            local: self.local_bytes,
            max_threads: entry.max_threads.unwrap_or(u32::MAX).min(limits::BLOCK_THREADS),
            registers: 0,
        })
    }

    pub fn label(&self, name: &'a str) -> Result<usize> {
        match self.find(name) {
            Some((_, Declaration::Label(target))) => Ok(target),
            _ => Err(error!(InvalidPtx, "unknown label {name}")),
        }
    }

    /// The offset of a kernel parameter, if that is what the operand names.
    pub fn parameter(&self, operand: &Operand<'a>) -> Option<u32> {
        let Operand::Name(name) = operand else { return None };
        self.arguments.get(name).copied()
    }

    pub fn source(&mut self, operand: &Operand<'a>) -> Result<Register> {
        match *operand {
            Operand::Bits(bits) => Ok(self.constant(bits)),
            Operand::Name("WARP_SZ") => Ok(self.constant(32)),
            Operand::Name(name) if let Some(row) = special(name) => Ok(Register::narrow(row)),
            Operand::Name(name) => match self.find(name) {
                Some((scope, Declaration::Variable(variable))) => self.address(scope, &variable),
                _ => self.register(name),
            },
            _ => Err(error!(InvalidPtx, "an operand has the wrong form")),
        }
    }

    pub fn destination(&mut self, operand: &Operand<'a>) -> Result<Register> {
        match *operand {
            Operand::Name("_") => Ok(Register::SINK),
            Operand::Name(name) => self.register(name),
            _ => Err(error!(InvalidPtx, "a destination must be a register")),
        }
    }

    pub fn predicate(&mut self, operand: &Operand<'a>) -> Result<Predicate> {
        match *operand {
            Operand::Not(name) => Ok(Predicate { register: self.register(name)?, negated: true }),
            _ => Ok(Predicate { register: self.source(operand)?, negated: false }),
        }
    }

    fn constant(&mut self, bits: u64) -> Register {
        let [low, high] = [bits as u32, (bits >> 32) as u32].map(|half| match half {
            0 => Special::ZERO,
            _ => *self.constants.entry(half).or_insert_with(|| take_row(&mut self.rows)),
        });
        Register { low, high }
    }

    fn find(&self, name: &'a str) -> Option<(usize, Declaration<'a>)> {
        self.scopes.iter().rev().find_map(|&scope| Some((scope, *self.declarations.get(&(scope, name))?)))
    }

    /// A register's scope and bits.
    pub fn declared(&self, name: &'a str) -> Option<(usize, u32)> {
        let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let index = name[family.len()..].parse().unwrap_or(u32::MAX);
        let declared = |scope| match [name, family].map(|key| self.declarations.get(&(scope, key))) {
            [Some(&Declaration::Registers { count: None, bits }), _] => Some((scope, bits)),
            [_, Some(&Declaration::Registers { count: Some(count), bits })] if index < count => Some((scope, bits)),
            _ => None,
        };
        self.scopes.iter().rev().copied().find_map(declared)
    }

    fn register(&mut self, name: &'a str) -> Result<Register> {
        let found = self.declared(name);
        let (scope, bits) = found.ok_or_else(|| error!(InvalidPtx, "{name} is no register or emulated variable"))?;
        Ok(*self.resolved.entry((scope, name)).or_insert_with(|| Register {
            low: take_row(&mut self.rows),
            high: if bits == 64 { take_row(&mut self.rows) } else { Special::ZERO },
        }))
    }

    fn address(&mut self, scope: usize, variable: &Variable<'a>) -> Result<Register> {
        if let Some(&register) = self.resolved.get(&(scope, variable.name)) {
            return Ok(register);
        }
        let address = match (variable.space, variable.bytes) {
            (Space::Shared, None) => {
                self.dynamic_alignment = self.dynamic_alignment.max(variable.alignment);
                return Ok(Register::narrow(Special::DYNAMIC_SHARED));
            }
            (Space::Shared, _) => limits::SHARED_RESERVED + self.place(variable)?,
            (Space::Parameter, _) => self.arguments[variable.name],
            _ => self.place(variable)?,
        };
        let register = self.constant(address.into());
        self.resolved.insert((scope, variable.name), register);
        Ok(register)
    }

    /// Makes room for a variable in its space, and returns its offset.
    fn place(&mut self, variable: &Variable) -> Result<u32> {
        let (used, limit) = match variable.space {
            Space::Shared => (&mut self.shared_bytes, limits::SHARED_BYTES),
            Space::Parameter => (&mut self.parameter_bytes, limits::PARAMETER_BYTES),
            _ => (&mut self.local_bytes, limits::LOCAL_BYTES),
        };
        let start = used.next_multiple_of(variable.alignment);
        *used = start.saturating_add(variable.bytes.unwrap_or(u32::MAX));
        ensure!(*used <= limit, InvalidPtx, "{} does not fit in {limit} bytes", variable.name);
        Ok(start)
    }
}

fn take_row(rows: &mut u32) -> u32 {
    *rows += 1;
    *rows - 1
}

fn special(name: &str) -> Option<u32> {
    let Some((vector, axis)) = name.split_once('.') else { return (name == "%laneid").then_some(Special::LANE) };
    let first = match vector {
        "%tid" => Special::THREAD,
        "%ntid" => Special::BLOCK_SIZE,
        "%ctaid" => Special::BLOCK,
        "%nctaid" => Special::GRID_SIZE,
        _ => return None,
    };
    Some(first + ["x", "y", "z"].iter().position(|&known| known == axis)? as u32)
}
