//! A model's tensors under the names that transformers gives them, wherever they come from.
//!
//! An architecture takes each tensor by name and expected shape, and none may be left over. So a config and weights
//! from different models never load together.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use lockstep_core::{Bytes, Dtype, Tensor, quant::Quant};

use crate::{
    Error, Precision, fp8, gguf, random, transformers,
    views::{self, Window},
};

pub struct Checkpoint {
    pub path: PathBuf,
    origin: Origin,
    /// By the names in the files.
    entries: BTreeMap<String, Entry>,
    /// Layers whose tensors need not be taken.
    ignored: Vec<Range<usize>>,
    pub precision: Precision,
    pub wanted: crate::Parts,
    /// Whether what a vision tower makes may stand in for tokens.
    pub takes_images: bool,
}

pub enum Origin {
    Transformers,
    Gguf(gguf::Naming),
    /// Makes whatever is asked for, in place of the entries.
    Random(random::Tensors),
}

#[derive(Clone)]
pub struct Entry {
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub data: Arc<dyn Bytes>,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Usable(Dtype),
    /// With a scale for each block of this shape, in another tensor.
    Fp8([usize; 2]),
    /// Codes or exponents of MXFP4.
    Bytes,
    /// By name.
    Other(String),
}

impl Checkpoint {
    pub fn new(path: &Path, origin: Origin, entries: BTreeMap<String, Entry>, precision: Precision) -> Self {
        Checkpoint {
            path: path.into(),
            origin,
            entries,
            ignored: Vec::new(),
            precision,
            wanted: Default::default(),
            takes_images: false,
        }
    }

    pub fn random(precision: Precision) -> Self {
        Checkpoint::new(Path::new(""), Origin::Random(random::Tensors::default()), BTreeMap::new(), precision)
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(&self.stored_name(name))
    }

    /// llama.cpp's converter does more to some tensors than rename them.
    pub fn is_gguf(&self) -> bool {
        matches!(self.origin, Origin::Gguf(_))
    }

    /// Rounded as the precision asks. A shape of three sides is several matrices, stacked row-wise.
    pub fn matrix(&mut self, name: &str, shape: &[usize]) -> Result<Tensor, Error> {
        self.take(name, shape, self.precision)
    }

    /// The same for what `views` makes of it, whose rows need not be the stored ones.
    pub fn viewed<const N: usize>(
        &mut self,
        name: &str,
        shape: &[usize],
        views: impl FnOnce(Tensor) -> [Tensor; N],
    ) -> Result<[Tensor; N], Error> {
        let (tensor, precision) = self.take_unrounded(name, shape, self.precision)?;
        let stored = tensor.dtype();
        // A view that has had to decode quantised rows must not stay in f32.
        Ok(views(tensor)
            .map(|view| if view.dtype() == stored { precision } else { precision.at_most_8_bits() }.round(view)))
    }

    /// Matrices stored as MXFP4 codes in `{name}_blocks`, with their exponents in `{name}_scales`.
    pub fn mxfp4(&mut self, name: &str, [count, rows, columns]: [usize; 3]) -> Result<Tensor, Error> {
        let unit = Quant::MXFP4.unit();
        if !columns.is_multiple_of(unit) {
            return Err(self.mismatch(format!("rows of {columns} numbers in {name:?} are not whole MXFP4 blocks")));
        }
        if let Origin::Random(random) = &mut self.origin {
            return Ok(random.mxfp4(count * rows, columns));
        }
        let mut bytes = |suffix: &str, shape: &[usize]| match self.remove(&format!("{name}_{suffix}"), shape)? {
            (name, entry) if entry.kind != Kind::Bytes => Err(self.mismatch(format!("tensor {name:?} is not U8"))),
            (name, entry) if !fits(&entry.shape, shape) => Err(self.misshapen(&name, &entry.shape, shape)),
            (_, entry) => Ok(entry.data),
        };
        let shape = [count, rows, columns / unit, unit / 2];
        let (codes, exponents) = (bytes("blocks", &shape)?, bytes("scales", &shape[..3])?);
        Ok(views::mxfp4(codes, exponents, [count * rows, columns]))
    }

    /// The same for a matrix with a row for each token, which suffers most from few bits.
    pub fn table(&mut self, name: &str, rows: usize, columns: usize) -> Result<Tensor, Error> {
        self.take(name, &[rows, columns], self.precision.at_least_8_bits())
    }

    /// With the bits that it is stored in.
    pub fn unrounded(&mut self, name: &str, shape: &[usize]) -> Result<Tensor, Error> {
        Ok(self.take_unrounded(name, shape, self.precision)?.0)
    }

    /// The same for a matrix that the host reads, and that may yet be taken.
    pub fn peek(&mut self, name: &str, shape: [usize; 2]) -> Result<Tensor, Error> {
        let entry = self.entries.get(name).cloned();
        let tensor = self.unrounded(name, &shape);
        self.entries.extend(entry.map(|entry| (name.into(), entry)));
        tensor
    }

    /// For a small tensor that is worked on as it loads.
    pub fn numbers(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
        Ok(self.unrounded(name, shape)?.to_f32())
    }

    /// Forgets a tensor that may be stored and is of no use.
    pub fn ignore(&mut self, name: &str) {
        for name in [Some(self.stored_name(name)), self.stack_name(name)].into_iter().flatten() {
            self.entries.remove(&name);
        }
    }

    /// The same for all whose names begin so.
    pub fn ignore_under(&mut self, prefix: &str) {
        self.entries.retain(|name, _| !name.starts_with(prefix));
    }

    /// Has a convolution over whole patches be the matrix that it amounts to.
    pub fn flatten(&mut self, name: &str) {
        if let Some(Entry { shape, .. }) = self.entries.get_mut(name).filter(|entry| entry.shape.len() > 2) {
            *shape = vec![shape[0], shape[1..].iter().product()];
        }
    }

    /// Lets the tensors of these layers be left over.
    pub fn ignore_layers(&mut self, layers: Range<usize>) {
        self.ignored.push(layers);
    }

    /// Gives the names that begin with `old` a `new` beginning.
    pub fn rename(&mut self, old: &str, new: &str) {
        let moved: Vec<_> = self.entries.extract_if(.., |name, _| name.starts_with(old)).collect();
        self.entries.extend(moved.into_iter().map(|(name, entry)| (name.replacen(old, new, 1), entry)));
    }

    /// Forgets tensor `copy` if it has the same contents as `original`.
    pub fn drop_if_copy(&mut self, copy: &str, original: &str) {
        let [copy, original] = [copy, original].map(|name| self.stored_name(name));
        if let (Some(a), Some(b)) = (self.entries.get(&copy), self.entries.get(&original))
            && (&a.kind, &a.shape, a.data.bytes()) == (&b.kind, &b.shape, b.data.bytes())
            && matches!(a.kind, Kind::Usable(_))
        {
            a.data.release();
            self.entries.remove(&copy);
        }
    }

    /// Checks that every tensor was taken.
    pub fn finish(self) -> Result<(), Error> {
        let layer = |name: &str| {
            name.strip_prefix("model.layers.").or(name.strip_prefix("blk."))?.split('.').next()?.parse().ok()
        };
        let is_spare = |name: &str| {
            name.starts_with("mtp.")
                || transformers::is_beside_text(name)
                || layer(name).is_some_and(|layer| self.ignored.iter().any(|layers| layers.contains(&layer)))
        };
        match self.entries.keys().find(|name| !is_spare(name)) {
            Some(name) => Err(self.mismatch(format!("the config has no place for tensor {name:?}"))),
            None => Ok(()),
        }
    }

    fn stored_name(&self, name: &str) -> String {
        if let Origin::Gguf(naming) = &self.origin { naming.name(name) } else { name.into() }
    }

    fn stack_name(&self, name: &str) -> Option<String> {
        if let Origin::Gguf(naming) = &self.origin { naming.stack(name) } else { None }
    }

    fn take(&mut self, name: &str, shape: &[usize], precision: Precision) -> Result<Tensor, Error> {
        let (tensor, precision) = self.take_unrounded(name, shape, precision)?;
        Ok(precision.round(tensor))
    }

    /// Also returns the precision that suits it.
    fn take_unrounded(
        &mut self,
        asked: &str,
        shape: &[usize],
        precision: Precision,
    ) -> Result<(Tensor, Precision), Error> {
        if let Origin::Random(random) = &mut self.origin {
            let [count, rows, columns] = sides(shape);
            let tensor = if shape.len() == 1 { random.vector(rows) } else { random.matrix(count * rows, columns) };
            return Ok((tensor, precision));
        }
        let (name, entry) = self.remove(asked, shape)?;
        let unsupported = |kind: &str, supported: &str| {
            let what = format!("type {kind} of tensor {name:?}");
            Err(Error::Unsupported { path: self.path.clone(), what, supported: supported.into() })
        };
        let floats = "BF16, F16, F32 and block-scaled F8_E4M3";
        let (tensor, precision) = match entry.kind {
            Kind::Other(kind) => return unsupported(&kind, floats),
            Kind::Bytes => return unsupported("U8", floats),
            _ if !fits(&entry.shape, shape) => return Err(self.misshapen(&name, &entry.shape, shape)),
            Kind::Usable(Dtype::Quant(quant)) if !sides(shape)[2].is_multiple_of(quant.unit()) => {
                return unsupported(&format!("{quant:?}"), "only BF16, F16 and F32 for a vector");
            }
            Kind::Usable(Dtype::Quant(_)) if self.precision.weights.is_some() => {
                return Err(Error::AlreadyQuantised { path: self.path.clone() });
            }
            Kind::Usable(dtype) => {
                let [count, rows, columns] = sides(shape);
                (Tensor::new(dtype, [count * rows, columns], entry.data), precision)
            }
            Kind::Fp8(block) => {
                let [count, rows, columns] = sides(shape);
                let blocks = [count, rows.div_ceil(block[0]), columns.div_ceil(block[1])];
                let scales = self.numbers(&format!("{name}_scale_inv"), &blocks[usize::from(count == 1)..])?;
                (fp8::widen(entry.data, [count, rows, columns], block, scales), precision.at_most_8_bits())
            }
        };
        Ok((if let Origin::Gguf(naming) = &self.origin { naming.in_order(asked, tensor) } else { tensor }, precision))
    }

    /// The entry, and its name in the files. If it is stored stacked with others, it is the next rows of the stack, so
    /// architectures take such tensors in that order.
    fn remove(&mut self, asked: &str, shape: &[usize]) -> Result<(String, Entry), Error> {
        let name = self.stored_name(asked);
        let stack = self.stack_name(asked);
        let entry = self.entries.remove(&name).or_else(|| {
            let (stack, whole) = self.entries.remove_entry(&stack?)?;
            let (first, rest) = whole.split(shape[0]);
            self.entries.extend(rest.map(|rest| (stack, rest)));
            Some(first)
        });
        entry.map(|entry| (name.clone(), entry)).ok_or_else(|| self.mismatch(format!("tensor {name:?} is missing")))
    }

    fn misshapen(&self, name: &str, stored: &[usize], asked: &[usize]) -> Error {
        self.mismatch(format!("tensor {name:?} has shape {stored:?}, not {asked:?}"))
    }

    fn mismatch(&self, fault: String) -> Error {
        match self.origin {
            Origin::Gguf(_) => Error::Damaged { path: self.path.clone(), fault },
            _ => Error::Mismatch { folder: self.path.clone(), fault },
        }
    }
}

impl Entry {
    /// Its first `rows`, and any others.
    fn split(self, rows: usize) -> (Entry, Option<Entry>) {
        let Some(&all) = self.shape.first().filter(|&&all| all > rows) else { return (self, None) };
        // A vector's blocks cannot be cut.
        if self.shape.len() == 1 && matches!(self.kind, Kind::Usable(Dtype::Quant(_))) {
            return (self, None);
        }
        let size = self.data.bytes().len() / all;
        let part = |rows: Range<usize>| Entry {
            kind: self.kind.clone(),
            shape: [&[rows.len()], &self.shape[1..]].concat(),
            data: Arc::new(Window { whole: self.data.clone(), range: rows.start * size..rows.end * size }),
        };
        (part(0..rows), Some(part(rows..all)))
    }
}

/// Formats differ in which sides of length 1 they keep.
fn fits(stored: &[usize], asked: &[usize]) -> bool {
    stored.iter().filter(|&&side| side != 1).eq(asked.iter().filter(|&&side| side != 1))
}

/// How many matrices a tensor of this shape is, and the rows and columns of each. A vector is one column.
fn sides(shape: &[usize]) -> [usize; 3] {
    match *shape {
        [ref stacked @ .., rows, columns] => [stacked.iter().product(), rows, columns],
        _ => [1, shape.iter().product(), 1],
    }
}
