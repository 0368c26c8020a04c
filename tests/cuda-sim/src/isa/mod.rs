//! The meaning of PTX. Each instruction is decoded once, into a closure over the rows of its operands.
//!
//! An opcode, modifier or operand that no decoder takes is an error when the module loads.

mod access;
mod collective;
mod convert;
mod decoder;
mod float;
mod integer;
mod logic;
mod matrix;
mod names;

pub use collective::Members;

use crate::{
    cubin,
    error::{Error, Result, ensure, error},
    limits,
    machine::{Mask, Outcome, Register, Registers, Warp},
    ptx::{self, Fusing, Statement},
};
use decoder::Decoder;
use names::Names;

pub struct Kernel {
    pub name: String,
    /// Ends with an exit.
    pub code: Vec<Instruction>,
    /// Rows in a warp's register file.
    pub rows: usize,
    /// The rows that hold one value in every lane.
    pub constants: Vec<(u32, u32)>,
    /// Where each argument lies among the parameters' bytes.
    pub parameters: Vec<std::ops::Range<usize>>,
    pub static_shared: u32,
    /// Bytes for each thread.
    pub local: u32,
    pub max_threads: u32,
    /// Machine registers for each thread, or 0 if the module came as PTX.
    pub registers: u32,
}

pub struct Instruction {
    pub guard: Option<Predicate>,
    pub action: Action,
    pub text: String,
}

pub enum Action {
    Step(Step),
    /// A step that lanes take together.
    Collective(Members, Step),
    WarpBarrier(Register),
    Barrier,
    Branch(usize),
    Exit,
}

/// Does an instruction's work for the lanes in a mask.
pub type Step = Box<dyn Fn(&mut Warp, Mask) -> Outcome + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Predicate {
    register: Register,
    negated: bool,
}

impl Predicate {
    #[inline(always)]
    pub fn mask(self, registers: &Registers) -> Mask {
        registers.mask(self.register) ^ if self.negated { Mask::MAX } else { 0 }
    }
}

/// Decodes the kernels in a CUBIN or in PTX text.
pub fn load(image: &[u8], fusing: Fusing) -> Result<Vec<Kernel>> {
    let cubin = image.starts_with(cubin::MAGIC).then(|| cubin::parse(image)).transpose()?;
    let text = cubin.as_ref().map_or_else(|| String::from_utf8_lossy(image), |cubin| cubin.ptx.as_str().into());
    let text = if fusing == Fusing::None { text } else { ptx::fuse(&text, fusing)?.into() };
    let module = ptx::parse(&text)?;
    // Machine code runs on its own architecture, and PTX on any later one too.
    let (built, device) = (module.architecture, limits::ARCHITECTURE);
    let runs = built == device || built < device && cubin.is_none();
    ensure!(runs, NoBinary, "the module is built for sm_{built} and the device is sm_{device}");
    let registers = |name| cubin.as_ref().and_then(|cubin| cubin.registers.get(name).copied()).unwrap_or(0);
    let kernel = |entry: &ptx::Entry| kernel(&module, entry).map_err(|error| within(entry.name, error));
    module.entries.iter().map(|entry| Ok(Kernel { registers: registers(entry.name), ..kernel(entry)? })).collect()
}

fn kernel(module: &ptx::Module, entry: &ptx::Entry) -> Result<Kernel> {
    let mut names = Names::new(module, entry)?;
    let mut code = Vec::new();
    for statement in &entry.body {
        if let Statement::Instruction(syntax) = statement {
            let text = syntax.text.split_whitespace().collect::<Vec<_>>().join(" ");
            let (guard, action) = decode(syntax, &mut names).map_err(|error| within(&format!("`{text}`"), error))?;
            code.push(Instruction { guard, action, text });
        }
        names.pass(statement);
    }
    code.push(Instruction { guard: None, action: Action::Exit, text: "ret".into() });
    names.into_kernel(entry, code)
}

fn decode<'a>(syntax: &ptx::Instruction<'a>, names: &mut Names<'a>) -> Result<(Option<Predicate>, Action)> {
    let guard = syntax.guard.as_ref().map(|guard| names.predicate(guard)).transpose()?;
    let mut decoder = Decoder::new(syntax, names);
    let d = &mut decoder;
    let opcode = d.opcode;
    let action = match opcode {
        "bra" => {
            d.take("uni");
            Action::Branch(d.label()?)
        }
        "ret" | "exit" => Action::Exit,
        "bar" | "barrier" | "shfl" | "vote" | "activemask" | "membar" | "fence" | "trap" => collective::decode(d)?,
        "ld" | "st" | "cvta" | "atom" | "red" | "cp" => access::decode(d)?,
        "mma" | "ldmatrix" => matrix::decode(d)?,
        "mov" | "selp" | "setp" | "and" | "or" | "xor" | "not" | "lop3" => logic::decode(d)?,
        "cvt" => convert::decode(d)?,
        _ if d.take("f32") => float::decode(d)?,
        _ => integer::decode(d)?,
    };
    decoder.finish()?;
    Ok((guard, action))
}

fn within(place: &str, error: Error) -> Error {
    Error { message: format!("{place}: {}", error.message), ..error }
}

fn unknown() -> Error {
    error!(InvalidPtx, "unknown instruction")
}

/// Boxes a step. Marked `#[inline(always)]`, it is compiled again for AVX2, and that copy runs where it can.
#[allow(unsafe_code)]
fn vectorised(step: impl Fn(&mut Warp, Mask) -> Outcome + Send + Sync + 'static) -> Step {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // A closure has the target features of the function that it is written in.
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2(step: impl Fn(&mut Warp, Mask) -> Outcome + Send + Sync + 'static) -> Step {
            Box::new(move |warp, mask| step(warp, mask))
        }
        // SAFETY: the CPU has both features.
        return unsafe { with_avx2(step) };
    }
    Box::new(step)
}

/// `step!(|warp, mask| ...)` makes a vectorised [`Step`].
macro_rules! step {
    (|$warp:ident, $mask:ident| $body:expr) => {
        $crate::isa::vectorised(
            #[inline(always)]
            move |$warp, $mask| $body,
        )
    };
}

use step;
