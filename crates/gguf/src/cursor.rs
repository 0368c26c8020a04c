//! Bounds-checked reading of a header. A fault is a clause, to follow the name of what was being read.

/// The most values in a header. The largest vocabularies take under two million.
const MOST_VALUES: u64 = 1 << 23;
/// Files that keep a whole tokenizer.json in one string have the longest.
const LONGEST_STRING: u64 = 1 << 27;
const DEEPEST_ARRAY: usize = 4;

pub const STRING: u32 = 8;
pub const ARRAY: u32 = 9;

pub type Fault = String;

pub struct Cursor<'a> {
    bytes: &'a [u8],
    pub at: usize,
    values: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Cursor { bytes, at, values: 0 }
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8], Fault> {
        let taken = usize::try_from(length).ok().and_then(|length| self.bytes[self.at..].get(..length));
        let taken = taken.ok_or_else(|| format!("runs past the end of the file, at {} bytes", self.bytes.len()))?;
        self.at += taken.len();
        Ok(taken)
    }

    /// An unsigned number of this many bytes.
    pub fn number(&mut self, size: u64) -> Result<u64, Fault> {
        Ok(self.take(size)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn u32(&mut self) -> Result<u32, Fault> {
        self.number(4).map(|number| number as u32)
    }

    pub fn string(&mut self) -> Result<&'a [u8], Fault> {
        match self.number(8)? {
            length if length > LONGEST_STRING => Err(format!("has a string of {length} bytes")),
            length => self.take(length),
        }
    }

    /// Passes over a value of type `kind`, which is `depth` arrays deep.
    pub fn skip(&mut self, kind: u32, depth: usize) -> Result<(), Fault> {
        match kind {
            STRING => self.string().map(drop),
            ARRAY if depth == DEEPEST_ARRAY => Err(format!("has arrays more than {DEEPEST_ARRAY} deep")),
            ARRAY => {
                let (kind, count) = (self.u32()?, self.number(8)?);
                self.values = self.values.saturating_add(count);
                match scalar_size(kind) {
                    _ if self.values > MOST_VALUES => Err(format!("has an array of {count} values")),
                    Ok(size) => self.take(count * size).map(drop),
                    Err(_) => (0..count).try_for_each(|_| self.skip(kind, depth + 1)),
                }
            }
            _ => self.take(scalar_size(kind)?).map(drop),
        }
    }
}

pub fn scalar_size(kind: u32) -> Result<u64, Fault> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(format!("has the unknown type {kind}")),
    }
}
