//! Builds a module's syntax tree from its tokens. Any text gives a tree or an error, never a panic.

use super::{Entry, Instruction, Module, Operand, Space, Statement, Variable, lexer};
use crate::error::{Error, Result, ensure, error};

pub fn parse(source: &str) -> Result<Module<'_>> {
    let mut parser = Parser { source, tokens: lexer::tokens(source), at: 0 };
    let mut module = Module { architecture: 0, variables: Vec::new(), entries: Vec::new() };
    while parser.at < parser.tokens.len() {
        match parser.next()? {
            ".visible" | ".extern" | ".weak" => {}
            ".target" => module.architecture = parser.target()?,
            ".entry" => module.entries.push(parser.entry()?),
            ".shared" => {
                module.variables.push(parser.variable(Space::Shared)?);
                parser.expect(";")?;
            }
            // These variables are not emulated, so an instruction that names one is refused.
            ".global" | ".const" | ".pragma" => parser.skip_through(";")?,
            ".section" => parser.skip_through("}")?,
            ".func" => return Err(error!(InvalidPtx, "calls are not emulated: inline every device function")),
            _ => return Err(parser.unexpected()),
        }
    }
    ensure!(module.architecture != 0, InvalidPtx, "the PTX has no .target");
    Ok(module)
}

struct Parser<'a> {
    source: &'a str,
    tokens: Vec<&'a str>,
    at: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.tokens.get(self.at).copied().unwrap_or("")
    }

    fn next(&mut self) -> Result<&'a str> {
        let token = *self.tokens.get(self.at).ok_or_else(|| error!(InvalidPtx, "the PTX ends too soon"))?;
        self.at += 1;
        Ok(token)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.at += usize::from(found);
        found
    }

    /// Takes the next token, which `read` must understand.
    fn read<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        read(self.next()?).ok_or_else(|| self.unexpected())
    }

    fn expect(&mut self, token: &str) -> Result {
        self.read(|found| (found == token).then_some(()))
    }

    fn skip_through(&mut self, token: &str) -> Result {
        while self.next()? != token {}
        Ok(())
    }

    fn offset(&self, token: usize) -> usize {
        self.tokens[token].as_ptr().addr() - self.source.as_ptr().addr()
    }

    /// Blames the token just taken.
    fn unexpected(&self) -> Error {
        let line = self.source[..self.offset(self.at - 1)].matches('\n').count() + 1;
        error!(InvalidPtx, "unexpected `{}` on line {line} of the PTX", self.tokens[self.at - 1])
    }

    fn name(&mut self) -> Result<&'a str> {
        self.read(|token| token.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c)).then_some(token))
    }

    fn count(&mut self) -> Result<u32> {
        self.read(|token| token.parse().ok())
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list that may be empty, and the token that ends it.
    fn list_through<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = if self.peek() == end { Vec::new() } else { self.list(item)? };
        self.expect(end)?;
        Ok(items)
    }

    fn target(&mut self) -> Result<u32> {
        let number = self.read(|name| name.strip_prefix("sm_")?.trim_end_matches(['a', 'f']).parse().ok())?;
        while self.eat(",") {
            self.name()?;
        }
        Ok(number)
    }

    fn entry(&mut self) -> Result<Entry<'a>> {
        let name = self.name()?;
        self.expect("(")?;
        let parameters = self.list_through(")", |parser| {
            parser.expect(".param")?;
            parser.variable(Space::Parameter)
        })?;
        let mut max_threads = None;
        loop {
            match self.next()? {
                ".maxntid" => max_threads = Some(self.list(Self::count)?.into_iter().fold(1, u32::saturating_mul)),
                ".minnctapersm" | ".maxnreg" => drop(self.count()?),
                "{" => return Ok(Entry { name, parameters, max_threads, body: self.body()? }),
                _ => return Err(self.unexpected()),
            }
        }
    }

    fn variable(&mut self, space: Space) -> Result<Variable<'a>> {
        let alignment = if self.eat(".align") { Some(self.count()?) } else { None };
        let element = self.read(type_bits)?.div_ceil(8);
        if self.eat(".ptr") {
            self.eat(".global");
            if self.eat(".align") {
                self.count()?;
            }
        }
        let name = self.name()?;
        let mut bytes = Some(element);
        if self.eat("[") {
            bytes = self.list_through("]", Self::count)?.first().map(|count| count.saturating_mul(element));
        }
        let alignment = alignment.unwrap_or(element);
        ensure!(alignment.is_power_of_two(), InvalidPtx, "{name} has the alignment {alignment}");
        Ok(Variable { space, name, alignment, bytes })
    }

    /// The statements of a kernel, whose scopes are balanced.
    fn body(&mut self) -> Result<Vec<Statement<'a>>> {
        let mut body = Vec::new();
        let mut depth = 0usize;
        loop {
            match self.next()? {
                "}" if depth == 0 => return Ok(body),
                "}" => {
                    depth -= 1;
                    body.push(Statement::Close);
                }
                "{" => {
                    depth += 1;
                    body.push(Statement::Open);
                }
                ";" => {}
                ".pragma" => self.skip_through(";")?,
                ".shared" => body.push(Statement::Variable(self.variable(Space::Shared)?)),
                ".local" => body.push(Statement::Variable(self.variable(Space::Local)?)),
                ".reg" => {
                    let bits = self.read(type_bits)?;
                    body.extend(self.list_through(";", |parser| parser.registers(bits))?);
                }
                label if self.eat(":") => body.push(Statement::Label(label)),
                _ => {
                    self.at -= 1;
                    body.push(Statement::Instruction(self.instruction()?));
                }
            }
        }
    }

    fn registers(&mut self, bits: u32) -> Result<Statement<'a>> {
        let name = self.name()?;
        let count = if self.eat("<") { self.list_through(">", Self::count)?.pop() } else { None };
        Ok(Statement::Registers { name, count, bits })
    }

    fn instruction(&mut self) -> Result<Instruction<'a>> {
        let start = self.offset(self.at);
        let guard = if self.eat("@") { Some(self.scalar()?) } else { None };
        let opcode = self.name()?;
        let operands = self.list_through(";", Self::operand)?;
        Ok(Instruction { guard, opcode, operands, text: &self.source[start..self.offset(self.at - 1)] })
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if self.eat("{") {
            return self.list_through("}", Self::scalar).map(Operand::Vector);
        }
        if !self.eat("[") {
            return self.scalar();
        }
        let base = self.scalar()?;
        let mut offset = 0u64;
        while self.eat("+") || self.peek() == "-" {
            offset = offset.wrapping_add(self.number()?);
        }
        self.expect("]")?;
        Ok(Operand::Address(Box::new(base), offset))
    }

    fn scalar(&mut self) -> Result<Operand<'a>> {
        if self.eat("!") {
            return self.name().map(Operand::Not);
        }
        if self.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return self.number().map(Operand::Bits);
        }
        let name = self.name()?;
        Ok(if self.eat("|") { Operand::Pair(name, self.name()?) } else { Operand::Name(name) })
    }

    fn number(&mut self) -> Result<u64> {
        let negative = self.eat("-");
        self.read(|token| {
            let (digits, radix) = match token.trim_end_matches('U').split_at_checked(2) {
                Some(("0f" | "0F", digits)) if !negative => (digits, 16),
                Some(("0d" | "0D", digits)) if !negative => (digits, 16),
                Some(("0x" | "0X", digits)) => (digits, 16),
                Some(("0b" | "0B", digits)) => (digits, 2),
                _ => (token.trim_end_matches('U'), if token.starts_with('0') { 8 } else { 10 }),
            };
            let magnitude = u64::from_str_radix(digits, radix).ok()?;
            Some(if negative { magnitude.wrapping_neg() } else { magnitude })
        })
    }
}

fn type_bits(name: &str) -> Option<u32> {
    match name {
        ".pred" => Some(1),
        ".b8" | ".u8" | ".s8" => Some(8),
        ".b16" | ".u16" | ".s16" | ".f16" => Some(16),
        ".b32" | ".u32" | ".s32" | ".f32" | ".f16x2" => Some(32),
        ".b64" | ".u64" | ".s64" | ".f64" => Some(64),
        _ => None,
    }
}
