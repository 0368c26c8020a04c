//! Translates GBNF, the `root ::= …` grammars of llama.cpp and vLLM, into Lark.
//!
//! A rule that reaches no recursion becomes a terminal. llguidance matches those as regular expressions, which is what
//! makes them fast.

use std::collections::HashMap;

use super::{failure, lark::literal};
use crate::Error;

#[derive(Debug, PartialEq)]
enum Symbol<'a> {
    Name(&'a str),
    Defines,
    /// A literal or an operator, in Lark.
    Other(String),
    /// A character class with any repetition, as a regex.
    Class(String),
}

/// Whether the first rule is written with `::=`.
pub(super) fn is_gbnf(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim_start).skip_while(|line| line.is_empty() || line.starts_with('#'));
    let mut words =
        lines.next().into_iter().chain(lines.next()).map(|line| line.trim_start_matches(is_in_name).trim_start());
    words.find(|rest| !rest.is_empty()).is_some_and(|rest| rest.starts_with("::="))
}

pub(super) fn to_lark(text: &str) -> Result<String, Error> {
    let symbols = scan(text)?;
    let heads: Vec<_> = (0..symbols.len()).filter(|&at| symbols.get(at + 1) == Some(&Symbol::Defines)).collect();
    let (mut numbers, mut bodies) = (HashMap::new(), Vec::new());
    for (&head, end) in heads.iter().zip(heads.iter().skip(1).copied().chain([symbols.len()])) {
        let Symbol::Name(name) = symbols[head] else { return Err(failure("`::=` must follow a rule's name")) };
        if numbers.insert(name, bodies.len()).is_some() {
            return Err(failure(format!("the rule {name} is defined twice")));
        }
        bodies.push(symbols.get(head + 2..end).unwrap_or_default());
    }
    let number = |name: &str| numbers.get(name).copied().ok_or_else(|| failure(format!("there is no rule {name}")));
    let uses = |body: &&[Symbol<'_>]| {
        body.iter()
            .filter_map(|symbol| if let Symbol::Name(name) = symbol { Some(number(name)) } else { None })
            .collect()
    };
    let regular = regular_rules(&bodies.iter().map(uses).collect::<Result<Vec<_>, _>>()?);

    let name = |rule: usize| format!("{}{rule}", if regular[rule] { "R" } else { "r" });
    let mut lark = format!("start: {}", name(number("root")?));
    for (rule, body) in bodies.iter().enumerate() {
        lark += &format!("\n{}:", name(rule));
        for symbol in *body {
            lark += &match symbol {
                Symbol::Name(used) => format!(" {}", name(number(used)?)),
                Symbol::Class(regex) => format!(" /{regex}/"),
                Symbol::Other(text) => format!(" {text}"),
                Symbol::Defines => return Err(failure("`::=` must follow a rule's name")),
            };
        }
    }
    Ok(lark)
}

/// For each rule, whether all that it uses bottoms out.
fn regular_rules(uses: &[Vec<usize>]) -> Vec<bool> {
    let mut users = vec![Vec::new(); uses.len()];
    uses.iter().enumerate().for_each(|(rule, used)| used.iter().for_each(|&other| users[other].push(rule)));
    let mut open: Vec<_> = uses.iter().map(Vec::len).collect();
    let mut settled: Vec<_> = (0..uses.len()).filter(|&rule| open[rule] == 0).collect();
    while let Some(rule) = settled.pop() {
        for &user in &users[rule] {
            open[user] -= 1;
            settled.extend((open[user] == 0).then_some(user));
        }
    }
    open.into_iter().map(|count| count == 0).collect()
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_')
}

fn scan(mut rest: &str) -> Result<Vec<Symbol<'_>>, Error> {
    let mut symbols = Vec::new();
    while let Some(first) = rest.chars().next() {
        let (symbol, after) = match (first, &rest[first.len_utf8()..]) {
            (_, after) if first.is_whitespace() => (None, after),
            ('#', after) => (None, after.split_once('\n').map_or("", |(_, after)| after)),
            (':', after) if after.starts_with(":=") => (Some(Symbol::Defines), &after[2..]),
            ('"', after) => {
                let (characters, after) = enclosed(after, '"')?;
                (
                    Some(Symbol::Other(literal(
                        &characters.into_iter().map(|(character, _)| character).collect::<String>(),
                    ))),
                    after,
                )
            }
            ('[', after) => enclosed(after, ']').map(|(characters, after)| (Some(class(&characters)), after))?,
            ('.', after) => (Some(Symbol::Class("(?s:.)".into())), after),
            ('*' | '+', after)
                if let Some(Symbol::Class(regex)) = symbols.last_mut()
                    && !regex.ends_with(['*', '+']) =>
            {
                regex.push(first);
                (None, after)
            }
            ('(' | ')' | '|' | '*' | '+' | '?', after) => (Some(Symbol::Other(first.into())), after),
            ('{', after) => {
                let is_count = |(counts, _): &(&str, _)| counts.bytes().all(|byte| b"0123456789, ".contains(&byte));
                let (counts, after) =
                    after.split_once('}').filter(is_count).ok_or_else(|| failure("`{` must enclose counts"))?;
                (Some(Symbol::Other(format!("{{{counts}}}"))), after)
            }
            _ if is_in_name(first) => {
                let (name, after) = rest.split_at(rest.find(|character| !is_in_name(character)).unwrap_or(rest.len()));
                (Some(Symbol::Name(name)), after)
            }
            _ => return Err(failure(format!("{first:?} has no meaning in GBNF"))),
        };
        symbols.extend(symbol);
        rest = after;
    }
    Ok(symbols)
}

/// A character, and whether it was escaped.
type Written = (char, bool);

/// The characters up to `end`, and what follows.
fn enclosed(text: &str, end: char) -> Result<(Vec<Written>, &str), Error> {
    let (mut rest, mut characters) = (text.chars(), Vec::new());
    let unclosed = || failure(format!("a closing {end} is missing"));
    loop {
        characters.push(match rest.next().ok_or_else(unclosed)? {
            character if character == end => return Ok((characters, rest.as_str())),
            '\\' => {
                let letter = rest.next().ok_or_else(unclosed)?;
                let mut coded = |digits| {
                    let code = u32::from_str_radix(&rest.by_ref().take(digits).collect::<String>(), 16).ok();
                    code.and_then(char::from_u32).ok_or_else(|| {
                        failure(format!("\\{letter} needs the {digits} hexadecimal digits of a character"))
                    })
                };
                let character = match letter {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'x' => coded(2)?,
                    'u' => coded(4)?,
                    'U' => coded(8)?,
                    _ if letter.is_alphanumeric() => return Err(failure(format!("\\{letter} has no meaning in GBNF"))),
                    _ => letter,
                };
                (character, true)
            }
            character => (character, false),
        });
    }
}

/// Each character is written as its code, since far more of them are special in a regex.
fn class(characters: &[Written]) -> Symbol<'static> {
    let (negation, mut rest) = characters.strip_prefix(&[('^', false)]).map_or(("", characters), |rest| ("^", rest));
    let mut ranges = String::new();
    while let [(low, _), after @ ..] = rest {
        let (high, after) =
            if let [('-', false), (high, _), after @ ..] = after { (high, after) } else { (low, after) };
        ranges += &format!("\\x{{{:x}}}-\\x{{{:x}}}", u32::from(*low), u32::from(*high));
        rest = after;
    }
    Symbol::Class(format!("[{negation}{ranges}]"))
}
