//! The settings, functions, filters and tests that make MiniJinja behave as the Jinja of transformers.
//!
//! A template can reach its variables and the clock, and nothing else.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, State, Value};

use super::python::{self, invalid};
use super::{json, methods};

/// Leaves room for schemas nested over 30 deep, and fits a thread's default stack in a debug build.
const RECURSION_LIMIT: usize = 250;

/// A variable that stands in for the clock, so that a prompt can be made again on another day.
const NOW: &str = "lockstep_now";

/// The cause attached to an error by `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refusal(pub String);

pub(super) fn new() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    environment.set_recursion_limit(RECURSION_LIMIT);
    environment.set_unknown_method_callback(methods::call);
    environment.set_formatter(|out, state, value| Ok(out.write_str(&python::str(state, value)?)?));

    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    environment.add_filter("tojson", json::tojson);
    environment.add_filter("string", |state: &State, value: &Value| python::str(state, value).map(String::from));
    environment.add_filter("trim", |state: &State, value: &Value, chars: Option<&str>| {
        python::str(state, value).map(|text| text.trim_matches(python::stripped(chars)).to_owned())
    });
    environment.add_test("iterable", |value: &Value| is_sequence(value) || value.kind() == ValueKind::Iterable);
    environment.add_test("sequence", is_sequence);
    Ok(environment)
}

/// Jinja counts whatever has a length and can be indexed. A slice is a lazy iterable here but a list in Python.
fn is_sequence(value: &Value) -> bool {
    value.is_undefined() || value.len().is_some()
}

fn raise_exception(reason: &Value) -> Result<Value, Error> {
    Err(invalid("the template raised an exception").with_source(Refusal(reason.to_string())))
}

/// Formats the local time as Python formats a `datetime` that has no time zone.
fn strftime_now(state: &State, format: &str) -> Result<String, Error> {
    let now = match state.lookup(NOW).filter(|given| !given.is_undefined()) {
        None => chrono::Local::now().naive_local(),
        Some(given) => given
            .as_str()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| invalid(format!("{NOW} must be a date and a time, such as 2026-01-31T12:00:00")))?,
    };
    let pieces = format.split("%%").map(|piece| piece.replace("%f", "%6f").replace("%z", "").replace("%Z", ""));
    let translated = pieces.collect::<Vec<_>>().join("%%");
    let mut text = String::new();
    write!(text, "{}", now.and_utc().format(&translated))
        .map_err(|_| invalid(format!("strftime_now does not know the format {format:?}")))?;
    Ok(text)
}
