//! Reads the small files beside a tokenizer. An absent file is no error; a broken one always is.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, Value};

use crate::Error;

/// A file's bytes, or `None` if there is no such file.
pub(crate) fn read_bytes(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::Read { path: path.into(), cause }),
    }
}

/// A file's text, or `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>, Error> {
    read_bytes(path)?.map(|bytes| String::from_utf8(bytes).map_err(|cause| Error::invalid(path, cause))).transpose()
}

/// A file's JSON object, or `None` if there is no such file.
pub(crate) fn read_object(path: &Path) -> Result<Option<Map<String, Value>>, Error> {
    read_text(path)?.map(|text| serde_json::from_str(&text).map_err(|cause| Error::invalid(path, cause))).transpose()
}

/// The text of a token, which configs spell as a string or as `{"content": ...}`.
pub(crate) fn token_text(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

/// `tokenizer_config.json` merged with `special_tokens_map.json`.
pub(crate) struct Config {
    pub path: PathBuf,
    pub fields: Map<String, Value>,
}

impl Config {
    pub fn from_dir(dir: &Path) -> Result<Self, Error> {
        let path = dir.join("tokenizer_config.json");
        let mut fields = read_object(&path)?.unwrap_or_default();
        // As in transformers, the map outranks only a config that is too old to list its added tokens.
        let map_wins = !fields.contains_key("added_tokens_decoder");
        for (name, token) in read_object(&dir.join("special_tokens_map.json"))?.unwrap_or_default() {
            if map_wins || !fields.contains_key(&name) {
                fields.insert(name, token);
            }
        }
        Ok(Self { path, fields })
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.fields.get(name)?.as_bool()
    }

    /// A string, or the text of a token.
    pub fn text(&self, name: &str) -> Option<&str> {
        token_text(self.fields.get(name)?)
    }

    /// Special tokens that have a name, such as `bos_token`.
    pub fn named_tokens(&self) -> impl Iterator<Item = (&str, &Value)> {
        let extra = self.fields.get("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
        let standard = self.fields.iter().filter(|(name, _)| name.ends_with("_token"));
        standard.chain(extra).map(|(name, token)| (name.as_str(), token))
    }

    /// Special tokens that are only listed.
    pub fn listed_tokens(&self) -> impl Iterator<Item = &Value> {
        let lists = ["extra_special_tokens", "additional_special_tokens"];
        lists.into_iter().filter_map(|name| self.fields.get(name)?.as_array()).flatten()
    }
}
