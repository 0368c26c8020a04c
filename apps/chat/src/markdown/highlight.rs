//! Colours for code that is still growing. Finished lines are done once, a few in each frame.

use std::{
    ops::Range,
    sync::LazyLock,
    time::{Duration, Instant},
};

use eframe::egui::Color32;
use syntect::{
    highlighting::{self, HighlightState, RangedHighlightIterator, ThemeSet},
    parsing::{ParseState, ScopeStack, SyntaxSet},
};

const TIME_PER_FRAME: Duration = Duration::from_millis(2);
/// A longer line would take too long, and stays plain.
const MAX_LINE_BYTES: usize = 500;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);
static THEMES: LazyLock<ThemeSet> = LazyLock::new(ThemeSet::load_defaults);
static COLOURS: LazyLock<[highlighting::Highlighter<'static>; 2]> = LazyLock::new(|| {
    ["InspiredGitHub", "base16-ocean.dark"].map(|name| highlighting::Highlighter::new(&THEMES.themes[name]))
});

pub type Run = (Range<usize>, Color32);

#[derive(Default)]
pub struct Highlighter {
    language: String,
    dark: bool,
    /// The lines that are finished, their colours, and the state after them. A language that is not known has none.
    done: String,
    runs: Vec<Run>,
    state: Option<(ParseState, HighlightState)>,
    /// The last line, which may grow, and its colours.
    tail: (String, Vec<Run>),
}

impl Highlighter {
    /// Returns whether all of `code` is done.
    pub fn advance(&mut self, language: &str, code: &str, dark: bool) -> bool {
        if language != self.language || dark != self.dark || !code.starts_with(&self.done) {
            let name = match language {
                "ts" | "tsx" | "typescript" | "jsx" => "js",
                "shell" | "console" => "sh",
                "csharp" => "cs",
                other => other,
            };
            let start =
                |syntax| (ParseState::new(syntax), HighlightState::new(&COLOURS[usize::from(dark)], ScopeStack::new()));
            let state = SYNTAXES.find_syntax_by_token(name).filter(|_| !name.is_empty()).map(start);
            *self = Highlighter { language: language.into(), dark, state, ..Highlighter::default() };
        }
        let (Some(state), began) = (&mut self.state, Instant::now()) else { return true };
        for line in code[self.done.len()..].split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            self.tail = Default::default();
            if began.elapsed() > TIME_PER_FRAME {
                return false;
            }
            self.runs.extend(colour(line, self.done.len(), state, dark));
            self.done += line;
        }
        let rest = &code[self.done.len()..];
        if rest != self.tail.0 {
            self.tail = (rest.into(), colour(rest, self.done.len(), &mut state.clone(), dark));
        }
        true
    }

    /// In order. What lies between them is plain.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().chain(&self.tail.1)
    }
}

fn colour(line: &str, start: usize, (parser, state): &mut (ParseState, HighlightState), dark: bool) -> Vec<Run> {
    let Some(Ok(changes)) = (line.len() <= MAX_LINE_BYTES).then(|| parser.parse_line(line, &SYNTAXES)) else {
        return Vec::new();
    };
    let run = |(style, _, range): (highlighting::Style, &str, Range<usize>)| {
        let highlighting::Color { r, g, b, .. } = style.foreground;
        (start + range.start..start + range.end, Color32::from_rgb(r, g, b))
    };
    RangedHighlightIterator::new(state, &changes, line, &COLOURS[usize::from(dark)]).map(run).collect()
}
