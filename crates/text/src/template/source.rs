//! Finds a model's template text. The first file that has a template decides, even if that template is broken.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::Error;
use crate::config::{Config, read_object, read_text};

pub(super) struct Source {
    pub path: PathBuf,
    pub text: String,
}

pub(super) struct Sources {
    pub default: Source,
    /// Takes the default's place when a request has tools.
    pub tool_use: Option<Source>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "chat_template must be a string or a list of objects with a name and a template")]
enum Field {
    One(String),
    Many(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

pub(super) fn find(dir: &Path, config: &Config) -> Result<Option<Sources>, Error> {
    if let Some(default) = from_file(dir.join("chat_template.jinja"))? {
        let tool_use = from_file(dir.join("additional_chat_templates/tool_use.jinja"))?;
        return Ok(Some(Sources { default, tool_use }));
    }
    let path = dir.join("chat_template.json");
    if let Some(fields) = read_object(&path)? {
        return from_field(&path, fields.get("chat_template").unwrap_or(&Value::Null)).map(Some);
    }
    in_config(config)
}

pub(super) fn in_config(config: &Config) -> Result<Option<Sources>, Error> {
    let field = config.fields.get("chat_template").filter(|field| !field.is_null());
    field.map(|field| from_field(&config.path, field)).transpose()
}

pub(super) fn from_file(path: PathBuf) -> Result<Option<Source>, Error> {
    read_text(&path)?.map(|text| Source::new(&path, &text)).transpose()
}

fn from_field(path: &Path, field: &Value) -> Result<Sources, Error> {
    match Field::deserialize(field).map_err(|cause| Error::invalid(path, cause))? {
        Field::One(text) => Ok(Sources { default: Source::new(path, &text)?, tool_use: None }),
        Field::Many(list) => {
            let named = |name| {
                list.iter().find(|entry| entry.name == name).map(|entry| Source::new(path, &entry.template)).transpose()
            };
            let default = named("default")?.ok_or_else(|| Error::invalid(path, "no chat template is named default"))?;
            Ok(Sources { default, tool_use: named("tool_use")? })
        }
    }
}

impl Source {
    fn new(path: &Path, text: &str) -> Result<Self, Error> {
        if text.trim().is_empty() {
            return Err(Error::invalid(path, "the chat template is empty"));
        }
        Ok(Self { path: path.into(), text: text.into() })
    }
}
