//! The Python methods that MiniJinja's `pycompat` lacks or gives differently. The rest are passed on to it.

use minijinja::value::{Tuple, ValueKind, from_args};
use minijinja::{Error, State, Value};

use super::python::{bind, invalid, is_space, stripped};

pub(super) fn call(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let text_argument = || from_args::<(&str,)>(arguments).map(|(text,)| text);
    let chars = || from_args::<(Option<&str>,)>(arguments).map(|(chars,)| stripped(chars));
    Ok(match (value.as_str(), method) {
        (Some(text), "strip") => text.trim_matches(chars()?).into(),
        (Some(text), "lstrip") => text.trim_start_matches(chars()?).into(),
        (Some(text), "rstrip") => text.trim_end_matches(chars()?).into(),
        (Some(text), "removeprefix") => text.strip_prefix(text_argument()?).unwrap_or(text).into(),
        (Some(text), "removesuffix") => text.strip_suffix(text_argument()?).unwrap_or(text).into(),
        (Some(text), "partition") => partition(text.split_once(text_argument()?), text_argument()?, [text, "", ""]),
        (Some(text), "rpartition") => partition(text.rsplit_once(text_argument()?), text_argument()?, ["", "", text]),
        (Some(text), "split" | "rsplit") => split(text, arguments, method == "rsplit")?,
        (Some(text), "index" | "rindex") => {
            let at = if method == "index" { text.find(text_argument()?) } else { text.rfind(text_argument()?) };
            text[..at.ok_or_else(|| invalid("substring not found"))?].chars().count().into()
        }
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (wanted,): (&Value,) = from_args(arguments)?;
            value.try_iter()?.position(|item| item == *wanted).ok_or_else(|| invalid("item not in list"))?.into()
        }
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)?,
    })
}

fn partition(halves: Option<(&str, &str)>, separator: &str, otherwise: [&str; 3]) -> Value {
    Tuple::from(halves.map_or(otherwise, |(before, after)| [before, separator, after]).map(Value::from)).into()
}

fn split(text: &str, arguments: &[Value], from_end: bool) -> Result<Value, Error> {
    let [separator, cuts] = bind(["sep", "maxsplit"], arguments)?;
    let cuts = if cuts.is_none() { -1 } else { i64::try_from(cuts)? };
    let most = usize::try_from(cuts).map_or(usize::MAX, |cuts| cuts.saturating_add(1));
    let mut pieces = match separator.as_str() {
        None if separator.is_none() => words(text, most, from_end),
        None | Some("") => return Err(invalid("a separator must be a string that is not empty")),
        Some(separator) if from_end => text.rsplitn(most, separator).collect(),
        Some(separator) => text.splitn(most, separator).collect(),
    };
    if from_end {
        pieces.reverse();
    }
    Ok(pieces.into_iter().map(Value::from).collect())
}

/// Splits at runs of whitespace into at most `most` pieces, in the order in which they are cut off.
fn words(mut rest: &str, most: usize, from_end: bool) -> Vec<&str> {
    let mut pieces = Vec::new();
    loop {
        rest = if from_end { rest.trim_end_matches(is_space) } else { rest.trim_start_matches(is_space) };
        if rest.is_empty() {
            return pieces;
        }
        let cut = if from_end { rest.rsplit_once(is_space).map(|(a, b)| (b, a)) } else { rest.split_once(is_space) };
        let (word, remainder) = cut.filter(|_| pieces.len() + 1 < most).unwrap_or((rest, ""));
        pieces.push(word);
        rest = remainder;
    }
}
