//! Python's way of printing values, binding arguments and telling whitespace.

use std::borrow::Cow;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

/// Deeper than any JSON that `serde_json` parses, so only a value built by a template can reach it.
const MAX_DEPTH: usize = 130;

pub(super) fn invalid(detail: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, detail)
}

/// Pays for printing one value, so that one which contains itself, or shares its parts many times, is an error.
pub(super) fn charge(state: &State, value: &Value, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(invalid("a value is nested too deeply to print"));
    }
    state.consume_fuel(1 + value.as_str().map_or(0, str::len) as u64 / 64)
}

/// Python's `str`.
pub(super) fn str<'a>(state: &State, value: &'a Value) -> Result<Cow<'a, str>, Error> {
    Ok(match value.as_str() {
        Some(text) => text.into(),
        None if value.is_undefined() => "".into(),
        None => repr(state, value, 0)?.into(),
    })
}

fn repr(state: &State, value: &Value, depth: usize) -> Result<String, Error> {
    charge(state, value, depth)?;
    let inner = |item: &Value| repr(state, item, depth + 1);
    let join = |print: &dyn Fn(&Value) -> Result<String, Error>| {
        Ok::<_, Error>(value.try_iter()?.map(|item| print(&item)).collect::<Result<Vec<_>, _>>()?.join(", "))
    };
    Ok(match value.kind() {
        ValueKind::Number if !value.is_integer() => float(f64::try_from(value.clone())?),
        ValueKind::Map => {
            format!("{{{}}}", join(&|key| Ok(format!("{}: {}", inner(key)?, inner(&value.get_item(key)?)?)))?)
        }
        ValueKind::Seq if value.is_tuple() => {
            format!("({}{})", join(&inner)?, if value.len() == Some(1) { "," } else { "" })
        }
        ValueKind::Seq | ValueKind::Iterable => format!("[{}]", join(&inner)?),
        _ => format!("{value:?}"),
    })
}

/// Python's `repr` of a float. Rust picks the same digits and the same notation, but writes exponents bare.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    match exponent.strip_prefix('-') {
        Some(exponent) => format!("{digits}e-{exponent:0>2}"),
        None => format!("{digits}e+{exponent:0>2}"),
    }
}

/// Python's whitespace, which is Unicode's and the four ASCII separators.
pub(super) fn is_space(letter: char) -> bool {
    letter.is_whitespace() || ('\x1c'..='\x1f').contains(&letter)
}

/// Whether `str.strip(chars)` removes a character.
pub(super) fn stripped(chars: Option<&str>) -> impl Fn(char) -> bool {
    move |letter| chars.map_or(is_space(letter), |chars| chars.contains(letter))
}

/// Binds arguments given by position or by name to the parameters `names`. Those left out are `none`.
pub(super) fn bind<const N: usize>(names: [&str; N], arguments: &[Value]) -> Result<[Value; N], Error> {
    let (positional, keywords) = match arguments.split_last() {
        Some((last, rest)) if last.is_kwargs() => (rest, Some(Kwargs::try_from(last.clone())?)),
        _ => (arguments, None),
    };
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut bound = std::array::from_fn(|i| positional.get(i).cloned().unwrap_or(Value::from(())));
    if let Some(keywords) = keywords {
        for (slot, name) in bound.iter_mut().zip(names).skip(positional.len()) {
            if keywords.has(name) {
                *slot = keywords.get(name)?;
            }
        }
        keywords.assert_all_used()?;
    }
    Ok(bound)
}
