//! JSON configuration files, read one key at a time so that every fault names its key.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::Error;

const FILE: &str = "config.json";

/// No size in a real model comes near this, and products of two such sizes cannot overflow.
pub const LARGEST_SIZE: usize = 1 << 24;

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Config {
    #[serde(skip)]
    path: PathBuf,
    keys: Map<String, Value>,
}

impl Config {
    /// `path` is what messages call it.
    pub fn new(path: &Path, keys: Map<String, Value>) -> Self {
        Config { path: path.into(), keys }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(|cause| Error::opening(path, cause))?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let keys = serde_json::from_slice(text).map_err(|cause| Error::Config {
            path: path.into(),
            fault: format!("it is not a JSON object ({cause})"),
        })?;
        Ok(Config::new(path, keys))
    }

    /// A model's.
    pub fn of_folder(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        if !path.exists() && folder.join(crate::peft::CONFIG).exists() {
            let remedy = "this is an adapter, so give its model, and this with --lora-modules";
            return Err(Error::Missing { path, remedy });
        }
        Config::read(&path)
    }

    pub fn read_if_present(path: &Path) -> Result<Option<Self>, Error> {
        match Config::read(path) {
            Err(Error::Missing { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// A null counts as absent.
    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let value = self.keys.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value).map_err(|cause| self.fault(format!("`{key}` is not valid ({cause})")))
    }

    pub fn required<T>(&self, key: &str, read: impl Fn(&Self, &str) -> Result<Option<T>, Error>) -> Result<T, Error> {
        read(self, key)?.ok_or_else(|| self.fault(format!("`{key}` is missing")))
    }

    /// The same with the keys of object `defaults` where it has none. A null stays, since it can turn a default off.
    pub fn with_defaults(&self, defaults: Value) -> Config {
        Config { path: self.path.clone(), keys: entries(defaults).chain(self.keys.clone()).collect() }
    }

    /// The same with the keys of object `changes` in place of its own.
    pub fn with(&self, changes: Value) -> Config {
        Config { path: self.path.clone(), keys: self.keys.clone().into_iter().chain(entries(changes)).collect() }
    }

    /// A count or a width.
    pub fn size(&self, key: &str) -> Result<Option<usize>, Error> {
        self.within(key, 1..=LARGEST_SIZE)
    }

    /// The same, for a key that must be there.
    pub fn needed_size(&self, key: &str) -> Result<usize, Error> {
        self.required(key, Config::size)
    }

    /// A size that may be zero.
    pub fn count(&self, key: &str) -> Result<Option<usize>, Error> {
        self.within(key, 0..=LARGEST_SIZE)
    }

    pub fn within(&self, key: &str, range: RangeInclusive<usize>) -> Result<Option<usize>, Error> {
        match self.optional(key)? {
            Some(size) if !range.contains(&size) => {
                Err(self.fault(format!("`{key}` is {size}, and must be from {} to {}", range.start(), range.end())))
            }
            size => Ok(size),
        }
    }

    /// Refuses an option that is given and is none of `allowed`.
    pub fn allow_only(&self, key: &str, allowed: &[Value]) -> Result<(), Error> {
        // JSON spells a number in several ways.
        let same = |a: &Value, b: &Value| a == b || (a.is_number() && a.as_f64() == b.as_f64());
        match self.optional::<Value>(key)?.filter(|given| !allowed.iter().any(|known| same(known, given))) {
            Some(given) => {
                let known: Vec<String> = allowed.iter().map(Value::to_string).collect();
                Err(self.unsupported(format!("{given} for `{key}`"), format!("only {} there", known.join(" or "))))
            }
            None => Ok(()),
        }
    }

    pub fn positive(&self, key: &str) -> Result<Option<f64>, Error> {
        match self.optional::<f64>(key)? {
            Some(number) if number <= 0.0 => Err(self.fault(format!("`{key}` is {number}, and must be above 0"))),
            Some(number) if !(number as f32).is_normal() => {
                Err(self.fault(format!("`{key}` is {number:e}, which is outside the range of a 32-bit float")))
            }
            number => Ok(number),
        }
    }

    pub fn flag(&self, key: &str) -> Result<bool, Error> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    /// A nested object.
    pub fn section(&self, key: &str) -> Result<Option<Config>, Error> {
        Ok(self.optional(key)?.map(|keys| Config { path: self.path.clone(), keys }))
    }

    pub fn fault(&self, fault: String) -> Error {
        Error::Config { path: self.path.clone(), fault }
    }

    pub fn unsupported(&self, what: String, supported: impl Into<String>) -> Error {
        Error::Unsupported { path: self.path.clone(), what, supported: supported.into() }
    }
}

/// The keys of an object, with their values.
pub fn entries(object: Value) -> impl Iterator<Item = (String, Value)> {
    if let Value::Object(keys) = object { keys } else { Map::new() }.into_iter()
}
