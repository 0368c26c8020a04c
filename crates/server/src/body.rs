//! A request's JSON, read one field at a time.
//!
//! Every failure names its field by its full path. Null is the same as absent, and a field that nothing asks for is
//! never built in memory.

use std::{collections::HashMap, fmt, marker::PhantomData};

use axum::{body::Bytes, extract::rejection::BytesRejection, http::StatusCode};
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::value::RawValue;

use crate::failure::{Failure, Kind};

/// Room for a million token ids, or for twice as many tokens of text.
pub(crate) const MAX_BODY_BYTES: usize = 8 << 20;

pub(crate) fn received(body: Result<Bytes, BytesRejection>) -> Result<Bytes, Failure> {
    body.map_err(|cause| match cause.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            let message = format!("the body is over the limit of {} MiB; shorten it", MAX_BODY_BYTES >> 20);
            Failure::new(Kind::BodyTooLarge, message)
        }
        _ => Failure::new(Kind::InvalidJson, cause.body_text()),
    })
}

pub(crate) struct Body<'a> {
    fields: HashMap<String, Option<&'a RawValue>>,
}

impl<'a> Body<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Failure> {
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
