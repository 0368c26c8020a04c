//! Writes the grammar of a whole reply in llguidance's dialect of Lark.
//!
//! A user's text enters only as a quoted literal or as a grammar of its own, so it cannot change the rules around it.

use llguidance::{
    api::{GrammarWithLexer, TopLevelGrammar},
    regex_to_lark,
};
use serde_json::{Value, json};

use super::{Format, Grammar, calls, failure, gbnf, harmony, schema};
use crate::{Error, Start};

/// Between JSON's tokens: a space, or a new line and its indent. A weak model would otherwise pad without end.
const JSON_SPACE: &str = r"\x20|\n[\x20\t]{0,24}";

const MOST_LINES: usize = 2000;

/// Rules so far, and the grammars that they refer to.
#[derive(Default)]
pub(super) struct Lark {
    rules: Vec<String>,
    shared: Vec<&'static str>,
    parts: Vec<GrammarWithLexer>,
}

impl Lark {
    /// Adds a rule with options such as `[lazy]`, and returns its name.
    pub fn rule(&mut self, options: &str, body: &str) -> String {
        let name = format!("rule{}", self.rules.len());
        self.rules.push(format!("{name}{options}: {body}"));
        name
    }

    /// Adds a rule that may refer to itself by `name`, unless it is already there.
    pub fn shared(&mut self, name: &'static str, body: impl FnOnce(&mut Self) -> String) -> String {
        if !self.shared.contains(&name) {
            self.shared.push(name);
            let body = body(self);
            self.rules.push(format!("{name}: {body}"));
        }
        name.into()
    }

    /// Any text that is not empty and has no `tag` in it.
    pub fn without(&mut self, tag: &str) -> String {
        let name = format!("TEXT{}", self.rules.len());
        self.rules.push(format!("{name}: /(?s:.+)/ & ~(/(?s:.*)/ {} /(?s:.*)/)", literal(tag)));
        name
    }

    /// Any text up to and including the first `end`.
    pub fn until(&mut self, end: &str) -> String {
        self.rule(&format!("[suffix={}]", literal(end)), "/(?s:.*)/")
    }

    /// With `lenient`, keywords that cannot be enforced are passed over.
    pub fn json(&mut self, schema: &Value, lenient: bool) -> Result<String, Error> {
        let mut schema = schema::prepare(schema)?;
        if let Some(keywords) = schema.as_object_mut() {
            let options = json!({"whitespace_pattern": JSON_SPACE, "lenient": lenient, "coerce_one_of": lenient});
            keywords.insert("x-guidance".into(), options);
        }
        Ok(self.part(GrammarWithLexer::from_json_schema(schema)))
    }

    fn part(&mut self, grammar: GrammarWithLexer) -> String {
        let name = format!("part{}", self.parts.len());
        let reference = format!("@{name}");
        self.parts.push(GrammarWithLexer { name: Some(name), ..grammar });
        reference
    }

    fn format(&mut self, format: &Format) -> Result<String, Error> {
        Ok(match format {
            Format::Json(schema) if schema.is_object() || schema.is_boolean() => self.json(schema, false)?,
            Format::Json(_) => return Err(failure("a JSON Schema must be an object")),
            // `\d` and `\w` are ASCII, as they are in a schema's patterns.
            Format::Regex(regex) => {
                self.part(GrammarWithLexer::from_lark(format!("start: /{}/", regex_to_lark(regex, "dw"))))
            }
            Format::Grammar(text) if text.matches("::=").count().max(text.lines().count()) > MOST_LINES => {
                return Err(failure(format!("a grammar may have at most {MOST_LINES} lines or rules")));
            }
            Format::Choice(choices) if choices.is_empty() => return Err(failure("there is nothing to choose from")),
            Format::Choice(choices) => {
                // As one terminal, since the lexer would not go back from a long choice to a shorter one.
                let choices: Vec<_> = choices.iter().map(|choice| literal(choice)).collect();
                self.part(GrammarWithLexer::from_lark(format!("start: CHOICE\nCHOICE: {}", choices.join(" | "))))
            }
            Format::Grammar(text) if gbnf::is_gbnf(text) => {
                self.part(GrammarWithLexer::from_lark(gbnf::to_lark(text)?))
            }
            Format::Grammar(text) => self.part(GrammarWithLexer::from_lark(text.clone())),
        })
    }
}

/// Lark's strings are JSON's.
pub(super) fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

pub(super) fn compose(grammar: &Grammar<'_>) -> Result<TopLevelGrammar, Error> {
    let mut lark = Lark::default();
    let format = grammar.format.map(|format| lark.format(format)).transpose()?;
    let answer = match grammar.calls {
        rules if grammar.thinking.has_channels() => {
            let calls = rules.map(|rules| calls::any_one(&mut lark, &rules)).transpose()?;
            harmony::answer(
                &mut lark,
                grammar.start,
                format,
                calls.as_deref(),
                rules.is_some_and(|rules| rules.required),
            )
        }
        Some(rules) => calls::answer(&mut lark, &rules, format)?,
        None => format.unwrap_or_else(|| "/(?s:.+)/?".into()),
    };
    let padding = match grammar.format {
        _ if grammar.thinking.has_channels() => harmony::next_message(),
        None | Some(Format::Json(_)) => r"/\n{1,2}/?".into(),
        // The parser drops two newlines, so an answer that may start with one must come after both.
        Some(_) => literal("\n\n"),
    };
    let thought = |lark: &mut Lark| format!("{} {padding}", lark.until(grammar.thinking.close));
    let thinking = match grammar.start {
        Start::Answer => String::new(),
        Start::Thinking => thought(&mut lark),
        // Being lazy, the tag wins over free text that starts the same way.
        Start::Either => format!(
            "({} {})?",
            lark.rule("[lazy]", &format!(r"/[ \n]{{0,2}}/ {}", literal(grammar.thinking.open))),
            thought(&mut lark)
        ),
    };
    let mark = if grammar.marks_first_word { literal(" ") } else { String::new() };
    let whole = GrammarWithLexer::from_lark(format!("start: {mark} {thinking} ({answer})\n{}", lark.rules.join("\n")));
    Ok(TopLevelGrammar { grammars: [whole].into_iter().chain(lark.parts).collect(), max_tokens: None })
}
