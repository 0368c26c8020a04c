//! JSON configuration files, read one key at a time so that every fault names its key.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Error;

pub const FILE: &str = "config.json";

/// No size in a real model comes near this, and products of two such sizes cannot overflow.
pub const LARGEST_SIZE: usize = 1 << 24;

#[derive(Clone, Debug)]
pub struct Config {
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

    /// A count or a width.
    pub fn size(&self, key: &str) -> Result<Option<usize>, Error> {
        match self.optional(key)? {
            Some(size) if !(1..=LARGEST_SIZE).contains(&size) => {
                Err(self.fault(format!("`{key}` is {size}, and must be from 1 to {LARGEST_SIZE}")))
            }
            size => Ok(size),
        }
    }

    pub fn positive(&self, key: &str) -> Result<Option<f64>, Error> {
        match self.optional::<f64>(key)? {
            Some(number) if number <= 0.0 => Err(self.fault(format!("`{key}` is {number}, and must be above 0"))),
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
