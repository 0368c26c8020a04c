//! The `tojson` filter, which in transformers is Python's `json.dumps`: keys keep their order and HTML is not escaped.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Error, State, Value};

use super::python::{bind, charge, float, invalid};

const MAX_INDENT: i64 = 1024;

pub(super) fn tojson(state: &State, value: &Value, arguments: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let [ensure_ascii, indent, separators, sort_keys] =
        bind(["ensure_ascii", "indent", "separators", "sort_keys"], &arguments.into_values())?;
    let indent = match indent.as_str() {
        Some(text) => Some(text.to_owned()),
        None if indent.is_none() => None,
        None => match i64::try_from(indent)? {
            width @ ..=MAX_INDENT => Some(" ".repeat(usize::try_from(width).unwrap_or(0))),
            _ => return Err(invalid("the indent of tojson is too large")),
        },
    };
    let [comma, colon] = if separators.is_none() {
        [if indent.is_some() { "," } else { ", " }, ": "].map(String::from)
    } else {
        let pair: Vec<_> = separators.try_iter()?.take(3).map(|separator| separator.to_string()).collect();
        pair.try_into().map_err(|_| invalid("the separators of tojson must be a pair"))?
    };
    let (ensure_ascii, sort_keys) = (ensure_ascii.is_true(), sort_keys.is_true());
    let mut writer = Writer { out: String::new(), ensure_ascii, sort_keys, indent, comma, colon };
    writer.value(state, value, 0)?;
    Ok(writer.out)
}

struct Writer {
    out: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl Writer {
    fn value(&mut self, state: &State, value: &Value, depth: usize) -> Result<(), Error> {
        charge(state, value, depth)?;
        match (value.as_str(), value.kind()) {
            (Some(text), _) => self.string(text),
            (_, ValueKind::Map | ValueKind::Seq | ValueKind::Iterable) => self.container(state, value, depth)?,
            _ => self.out.push_str(&scalar(value)?),
        }
        Ok(())
    }

    fn container(&mut self, state: &State, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<_> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        let layout = self.comma.len() + self.colon.len() + self.indent.as_ref().map_or(0, String::len) * (depth + 1);
        state.consume_fuel((layout as u64).saturating_mul(items.len() as u64) / 64)?;
        self.out.push(if is_map { '{' } else { '[' });
        for (i, item) in items.iter().enumerate() {
            if i > 0 {
                self.out.push_str(&self.comma);
            }
            self.line(depth + 1);
            if is_map {
                charge(state, item, depth)?;
                match item.as_str() {
                    Some(key) => self.string(key),
                    None => self.string(&scalar(item)?),
                }
                self.out.push_str(&self.colon);
                self.value(state, &value.get_item(item)?, depth + 1)?;
            } else {
                self.value(state, item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.line(depth);
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        self.out.push('"');
        for letter in text.chars() {
            match letter {
                '"' | '\\' => self.out.extend(['\\', letter]),
                '\n' => self.out.push_str("\\n"),
                '\r' => self.out.push_str("\\r"),
                '\t' => self.out.push_str("\\t"),
                '\x08' => self.out.push_str("\\b"),
                '\x0c' => self.out.push_str("\\f"),
                _ if letter < ' ' || (self.ensure_ascii && letter > '~') => {
                    self.out.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
                }
                _ => self.out.push(letter),
            }
        }
        self.out.push('"');
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    Ok(match value.kind() {
        ValueKind::None => "null".into(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number if value.is_integer() => value.to_string(),
        ValueKind::Number => float(f64::try_from(value.clone())?).replace("inf", "Infinity").replace("nan", "NaN"),
        kind => return Err(invalid(format!("tojson cannot write a value that is {kind}"))),
    })
}
