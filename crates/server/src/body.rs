//! A request's JSON, read one field at a time.
//!
//! Every failure names its field by its full path. Null is the same as absent, and a field that nothing asks for is
//! never built in memory.

use std::{collections::HashMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::value::RawValue;

use crate::failure::{Failure, Kind};

/// Of arrays and objects. Schemas, templates and parsers all recurse.
const MAX_DEPTH: usize = 64;

pub(crate) struct Body<'a> {
    fields: HashMap<String, Option<&'a RawValue>>,
}

impl<'a> Body<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Failure> {
        if is_too_deep(bytes) {
            return Err(Failure::new(
                Kind::InvalidJson,
                format!("the body is nested over the limit of {MAX_DEPTH} levels"),
            ));
        }
        let broken = |cause| Failure::new(Kind::InvalidJson, format!("the body is not a valid JSON object: {cause}"));
        Ok(Body { fields: serde_json::from_slice(bytes).map_err(broken)? })
    }

    /// A field as it was written.
    pub fn raw(&self, name: &str) -> Option<&'a str> {
        self.fields.get(name)?.map(RawValue::get)
    }

    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Result<Option<T>, Failure> {
        let read = |json| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
        self.raw(name).map(read).transpose().map_err(|error| misread(name, &error))
    }

    pub fn require<T: Deserialize<'a>>(&self, name: &str) -> Result<T, Failure> {
        self.get(name)?.ok_or_else(|| Failure::invalid(name, format!("{name} is required")))
    }

    /// A switch that is off unless given.
    pub fn flag(&self, name: &str) -> Result<bool, Failure> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    /// A whole number from 0 to `most`.
    pub fn count(&self, name: &str, most: usize) -> Result<Option<usize>, Failure> {
        let within = |json: &str| {
            json.parse().ok().filter(|&count| count <= most).ok_or_else(|| {
                let range = if most == usize::MAX { "0 up".into() } else { format!("0 to {most}") };
                Failure::invalid(name, format!("{name} is {json}, and must be a whole number from {range}"))
            })
        };
        self.raw(name).map(within).transpose()
    }
}

fn is_too_deep(json: &[u8]) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    json.iter().any(|&byte| {
        match byte {
            _ if escaped => escaped = false,
            b'"' => in_string = !in_string,
            b'\\' => escaped = in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// A field that the part of a body at `path` must have, given what else it has.
pub(crate) fn needed<T>(value: Option<T>, path: &str, name: &str) -> Result<T, Failure> {
    value.ok_or_else(|| Failure::invalid(&format!("{path}.{name}"), format!("{path}.{name} is required")))
}

/// Each item of the list at `path`, with its own path.
pub(crate) fn items<T>(list: Vec<T>, path: &str) -> impl Iterator<Item = (T, String)> {
    list.into_iter().enumerate().map(move |(index, item)| (item, format!("{path}[{index}]")))
}

fn misread(name: &str, error: &serde_path_to_error::Error<serde_json::Error>) -> Failure {
    use serde_path_to_error::Segment;
    let steps = error.path().iter().map(|segment| match segment {
        Segment::Seq { index } => format!("[{index}]"),
        Segment::Map { key } => format!(".{key}"),
        Segment::Enum { .. } | Segment::Unknown => String::new(),
    });
    let field = name.to_string() + &steps.collect::<String>();
    // The position counts from the start of the field, not of the body, and would mislead.
    let (cause, line, column) = (error.inner().to_string(), error.inner().line(), error.inner().column());
    let cause = cause.trim_end_matches(&format!(" at line {line} column {column}"));
    Failure::invalid(&field, format!("{field} is not valid: {cause}"))
}

/// A string or a list. An untagged enum would read the same, but lose the path to a bad item.
pub(crate) enum TextOr<T> {
    Text(String),
    List(Vec<T>),
}

impl<T> TextOr<T> {
    /// The string, or the texts of the items with a newline between each two.
    pub fn joined(self, path: &str, text: impl Fn(T, &str) -> Result<String, Failure>) -> Result<String, Failure> {
        match self {
            TextOr::Text(text) => Ok(text),
            TextOr::List(list) => {
                Ok(items(list, path).map(|(item, path)| text(item, &path)).collect::<Result<Vec<_>, _>>()?.join("\n"))
            }
        }
    }
}

impl<T> Default for TextOr<T> {
    fn default() -> Self {
        TextOr::Text(String::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

struct TextOrVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T> {
    type Value = TextOr<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(TextOr::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(TextOr::List)
    }
}
