//! Rewrites PTX so that every multiplication is fused into each addition or subtraction that reads it.
//!
//! A register that may hold a product gets two more for its factors. Whatever writes the register sets them, to its value
//! and 1 if it is no product, so the rewrite holds on every path through the code. Negations and moves pass them on.

use std::collections::BTreeSet;

use super::{Entry, Instruction, Operand, Statement, parse};
use crate::error::Result;

/// Which instructions to fuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fusing {
    #[default]
    None,
    /// Those that PTX lets the assembler fuse, which name no rounding.
    Allowed,
    /// Those that round to nearest too, as a broken assembler might.
    Everything,
}

const ONE: &str = "0f3F800000";

pub fn fuse(source: &str, fusing: Fusing) -> Result<String> {
    let offset = |part: &str| part.as_ptr().addr() - source.as_ptr().addr();
    let (mut text, mut copied) = (String::new(), 0);
    let mut replace = |start: usize, end: usize, new: &str| {
        text.extend([&source[copied..start], new]);
        copied = end;
    };
    for entry in parse(source)?.entries {
        let rewriter = Rewriter::of(&entry, fusing);
        let body = source[offset(entry.name)..].find('{').map_or(source.len(), |at| offset(entry.name) + at + 1);
        let factors = rewriter.products.iter().flat_map(|&name| factors(name));
        replace(body, body, &factors.map(|factor| format!(".reg .f32 {factor};")).collect::<String>());
        for instruction in instructions(&entry) {
            let start = offset(instruction.text);
            replace(start, start + instruction.text.len(), &rewriter.rewrite(instruction));
        }
    }
    Ok(text + &source[copied..])
}

fn instructions<'a, 'b>(entry: &'a Entry<'b>) -> impl Iterator<Item = &'a Instruction<'b>> {
    entry.body.iter().filter_map(|statement| if let Statement::Instruction(it) = statement { Some(it) } else { None })
}

fn factors(register: &str) -> [String; 2] {
    ["left", "right"].map(|side| format!("%{side}_{}", register.replace('%', "_")))
}

fn show(operand: &Operand) -> Option<String> {
    match *operand {
        Operand::Name(name) => Some(name.into()),
        Operand::Bits(bits) => Some(format!("0f{bits:08X}")),
        _ => None,
    }
}

/// The registers in an instruction's first operand. Setting the factors of one that it only reads does no harm.
fn written<'a>(operand: &Operand<'a>) -> Vec<&'a str> {
    match operand {
        Operand::Name(name) | Operand::Pair(name, _) => vec![name],
        Operand::Vector(parts) => parts.iter().flat_map(written).collect(),
        _ => Vec::new(),
    }
}

struct Rewriter<'a> {
    fusing: Fusing,
    products: BTreeSet<&'a str>,
}

impl<'a> Rewriter<'a> {
    fn of(entry: &Entry<'a>, fusing: Fusing) -> Self {
        let mut rewriter = Rewriter { fusing, products: BTreeSet::new() };
        loop {
            let found =
                instructions(entry).filter(|it| rewriter.makes_product(it)).flat_map(|it| written(&it.operands[0]));
            let found: BTreeSet<_> = found.collect();
            if found == rewriter.products {
                return rewriter;
            }
            rewriter.products = found;
        }
    }

    /// The name of a float instruction that may be fused.
    fn open<'b>(&self, instruction: &Instruction<'b>) -> Option<&'b str> {
        let (name, modifiers) = instruction.opcode.split_once('.')?;
        match (modifiers, self.fusing) {
            ("f32" | "ftz.f32", Fusing::Allowed | Fusing::Everything) | ("rn.f32", Fusing::Everything) => Some(name),
            _ => None,
        }
    }

    fn product(&self, operand: &Operand<'a>) -> Option<[String; 2]> {
        if let Operand::Name(name) = operand { self.products.get(name).map(|name| factors(name)) } else { None }
    }

    fn makes_product(&self, instruction: &Instruction<'a>) -> bool {
        self.factors_of(instruction).is_some()
    }

    /// The two operands whose product an instruction's result is, and whether the first is negated.
    fn factors_of(&self, instruction: &Instruction<'a>) -> Option<([String; 2], bool)> {
        match (instruction.opcode, &instruction.operands[..]) {
            ("mov.f32" | "mov.b32", [Operand::Name(_), from]) => Some((self.product(from)?, false)),
            ("neg.f32", [Operand::Name(_), from]) => Some((self.product(from)?, true)),
            (_, [Operand::Name(_), a, b]) if self.open(instruction) == Some("mul") => {
                Some(([show(a)?, show(b)?], false))
            }
            _ => None,
        }
    }

    /// An addition or a subtraction as a fused multiply-add, if it reads a product.
    fn fused(&self, instruction: &Instruction<'a>) -> Option<Vec<String>> {
        let ([to, a, b], name) = (instruction.operands.first_chunk()?, self.open(instruction)?);
        let (first, to) = (self.product(a), show(to)?);
        let ([left, right], addend) = first.clone().zip(show(b)).or(self.product(b).zip(show(a)))?;
        let fma = |left: &str, addend: &str| format!("fma.rn.f32 {to}, {left}, {right}, {addend}");
        match name {
            "add" => Some(vec![fma(&left, &addend)]),
            // The operands are read before the result is written, so it can hold the negated one meanwhile.
            "sub" if first.is_some() => Some(vec![format!("neg.f32 {to}, {addend}"), fma(&left, &to)]),
            "sub" => {
                Some(vec![format!("neg.f32 {left}, {left}"), fma(&left, &addend), format!("neg.f32 {left}, {left}")])
            }
            _ => None,
        }
    }

    fn rewrite(&self, instruction: &Instruction<'a>) -> String {
        let (guard, own) =
            instruction.text.split_at(instruction.opcode.as_ptr().addr() - instruction.text.as_ptr().addr());
        let mut lines = self.fused(instruction).unwrap_or_else(|| vec![own.into()]);
        let targets = instruction.operands.first().map(written).unwrap_or_default();
        for target in targets.into_iter().filter(|target| self.products.contains(target)) {
            let [left, right] = factors(target);
            if let Some(([a, b], negated)) = self.factors_of(instruction) {
                let first = if negated { "neg" } else { "mov" };
                lines.splice(..0, [format!("{first}.f32 {left}, {a}"), format!("mov.f32 {right}, {b}")]);
            } else {
                lines.extend([format!("mov.f32 {left}, {target}"), format!("mov.f32 {right}, {ONE}")]);
            }
        }
        lines.iter().map(|line| format!("{guard}{line}")).collect::<Vec<_>>().join("; ")
    }
}
