//! One file's keys and its table of tensors.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use lockstep_core::Bytes;

use crate::{
    Error, Mapped, Tensor, Value,
    cursor::{Cursor, Fault},
    types,
};

/// Of keys, and of tensors. The largest models have a few thousand.
const MOST_ENTRIES: u64 = 1 << 16;
const LONGEST_NAME: usize = 512;
const MOST_DIMENSIONS: u32 = 4;
const DEFAULT_ALIGNMENT: u64 = 32;

pub struct Header {
    pub path: PathBuf,
    file: Mapped,
    /// Each value's type, and where it begins.
    keys: BTreeMap<String, (u32, usize)>,
}

/// A tensor as the table gives it.
struct Entry {
    dimensions: Vec<u64>,
    kind: u32,
    offset: u64,
}

impl Header {
    pub fn read(path: &Path, file: Mapped) -> Result<(Header, BTreeMap<String, Tensor>), Error> {
        let mut header = Header { path: path.into(), file: file.clone(), keys: BTreeMap::new() };
        let cursor = &mut Cursor::new(file.bytes(), 0);
        if cursor.take(4).ok() != Some(b"GGUF") {
            return Err(Error::NotGguf { path: path.into() });
        }
        let mut field = |size| cursor.number(size).map_err(|fault| header.damaged(format!("its header {fault}")));
        let (version, tensors, keys) = (field(4)? as u32, field(8)?, field(8)?);
        if !matches!(version, 2 | 3) {
            let what = if version.swap_bytes() <= 3 && version > 0 {
                "big-endian GGUF".into()
            } else {
                format!("GGUF version {version}")
            };
            return Err(header.unsupported(what, "versions 2 and 3, little-endian".into()));
        }
        header.keys = header.table(cursor, "key", keys, |cursor| {
            let (kind, at) = (cursor.u32()?, cursor.at);
            cursor.skip(kind, 0).map(|()| (kind, at))
        })?;
        let entries = header.table(cursor, "tensor", tensors, Entry::read)?;
        let tensors = header.locate(entries, cursor.at as u64)?;
        Ok((header, tensors))
    }

    /// `count` names, each followed by what `read` takes.
    fn table<T>(
        &self,
        cursor: &mut Cursor<'_>,
        noun: &str,
        count: u64,
        read: impl Fn(&mut Cursor<'_>) -> Result<T, Fault>,
    ) -> Result<BTreeMap<String, T>, Error> {
        if count > MOST_ENTRIES {
            return Err(self.damaged(format!("its header gives it {count} {noun}s")));
        }
        let mut table = BTreeMap::new();
        for number in 1..=count {
            let name = cursor.string().and_then(|name| match name.len() {
                ..=LONGEST_NAME => Ok(String::from_utf8_lossy(name)),
                length => Err(format!("is {length} bytes long")),
            });
            let name = name.map_err(|fault| self.damaged(format!("the name of {noun} {number} {fault}")))?;
            let entry = read(cursor).map_err(|fault| self.damaged(format!("{noun} {name:?} {fault}")))?;
            if table.insert(name.to_string(), entry).is_some() {
                return Err(self.damaged(format!("{noun} {name:?} is there twice")));
            }
        }
        Ok(table)
    }

    fn locate(&self, entries: BTreeMap<String, Entry>, table_end: u64) -> Result<BTreeMap<String, Tensor>, Error> {
        let alignment = self.get("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
        if !alignment.is_power_of_two() {
            return Err(self.damaged(format!("key \"general.alignment\" is {alignment}, which is not a power of two")));
        }
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|(_, entry)| entry.offset);
        let (length, data_start) = (self.file.bytes().len() as u64, table_end.next_multiple_of(alignment));
        let (mut tensors, mut free, mut before) = (BTreeMap::new(), data_start, String::new());
        for (name, Entry { dimensions, kind, offset }) in entries {
            let fail = |fault: String| Err(self.damaged(format!("tensor {name:?} {fault}")));
            let unknown = |kind| self.unsupported(format!("type {kind} of tensor {name:?}"), types::supported());
            let dtype = types::find(kind).map_err(unknown)?;
            let (unit, numbers) =
                (dtype.unit() as u64, dimensions.iter().fold(1, |all: u64, &n| all.saturating_mul(n)));
            if numbers == 0 || !dimensions[0].is_multiple_of(unit) {
                return fail(format!("has the shape {dimensions:?}, which is not whole blocks of {dtype:?}"));
            }
            let start = data_start.saturating_add(offset);
            let end = start.saturating_add((numbers / unit).saturating_mul(dtype.bytes(dtype.unit()) as u64));
            if end > length {
                return fail(format!("runs past the end of the file, at {length} bytes, so it may be cut short"));
            }
            if !offset.is_multiple_of(alignment) {
                return fail(format!("is at offset {offset}, which is not aligned"));
            }
            if start < free {
                return fail(format!("overlaps tensor {before:?}"));
            }
            (free, before) = (end, name.clone());
            let shape = dimensions.iter().rev().map(|&size| size as usize).collect();
            tensors.insert(name, Tensor { dtype, shape, data: self.file.part(start as usize..end as usize) });
        }
        Ok(tensors)
    }

    pub fn get<T: Value>(&self, key: &str) -> Result<Option<T>, Error> {
        let read = |&(kind, at)| {
            let value = T::read(&mut Cursor::new(self.file.bytes(), at), kind);
            value.ok_or_else(|| self.damaged(format!("key {key:?} is not {}", T::description())))
        };
        self.keys.get(key).map(read).transpose()
    }

    pub fn damaged(&self, fault: String) -> Error {
        Error::Damaged { path: self.path.clone(), fault }
    }

    pub fn unsupported(&self, what: String, supported: String) -> Error {
        Error::Unsupported { path: self.path.clone(), what, supported }
    }
}

impl Entry {
    fn read(cursor: &mut Cursor<'_>) -> Result<Entry, Fault> {
        let rank = cursor.u32()?;
        if !(1..=MOST_DIMENSIONS).contains(&rank) {
            return Err(format!("has {rank} dimensions"));
        }
        let dimensions = (0..rank).map(|_| cursor.number(8)).collect::<Result<_, _>>()?;
        Ok(Entry { dimensions, kind: cursor.u32()?, offset: cursor.number(8)? })
    }
}
