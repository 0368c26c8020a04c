//! How a request's replies are steered and read. It is set up once, for all of its prompts and choices.

use lockstep_core::Mask;
use lockstep_models::Intake;
use lockstep_text::{Decoder, Grammar, ReplyParser, Start, StopMatcher};

use super::{Preparer, chat::Turn};
use crate::{
    Error, ErrorKind,
    guide::{Budget, Guide},
    output::{Calls, Output},
    request::Options,
};

pub(super) struct Reading {
    /// For the first token.
    pub mask: Option<Mask>,
    guide: Guide,
    parser: ReplyParser,
    stops: StopMatcher,
    /// The special tokens that the parser or the grammar must see.
    markers: Vec<u32>,
    calls: Calls,
    /// The reply to a chat or a source is a text of its own, and any other continues its prompt.
    continues: bool,
    /// An encoder-decoder has only ever begun a reply with the start of a word, so a format must let it.
    marks_first_word: bool,
}

impl Reading {
    pub fn new(preparer: &Preparer, options: &Options, turn: Option<&Turn>) -> Result<Self, Error> {
        let format = options.format.as_ref().map(|format| &format.0);
        let rules = turn.and_then(|turn| turn.call_rules(format.is_some()));
        let must_conform = format.is_some() || rules.is_some_and(|rules| rules.required);
        let start = match turn {
            Some(turn) if turn.start != Start::Either || turn.invites_thinking || !must_conform => turn.start,
            _ => Start::Answer,
        };
        let tags = turn.map(|turn| turn.dialect.thinking).unwrap_or_default();
        let tools = turn.filter(|turn| !turn.tools.is_empty()).map(|turn| (turn.dialect.calls, turn.tools.clone()));

        let has_source = matches!(preparer.inputs.intake, Intake::Source(_));
        let marks_first_word = has_source && preparer.tokenizer.marks_first_word();

        let mut guide = Guide { grammar: None, budget: turn.map(|turn| budget(preparer, turn)).transpose()?.flatten() };
        if format.is_some() || rules.is_some() {
            let field = if format.is_some() { "format" } else { "tools" };
            let matcher =
                preparer.grammars.compile(&Grammar { start, thinking: tags, format, calls: rules, marks_first_word });
            guide.grammar = Some((matcher.map_err(|cause| refusal(field, cause))?, field));
        }
        let markers = match turn {
            _ if guide.grammar.is_some() || tools.is_some() => preparer.markers.clone(),
            Some(_) => preparer.tokenizer.special_ids(tags.markers()),
            None => Vec::new(),
        };
        let calls = |turn: &Turn| Calls {
            short_ids: turn.dialect.calls.is_mistral(),
            single: turn.single_call,
            ..Calls::default()
        };
        Ok(Reading {
            mask: guide.mask(start == Start::Thinking)?,
            guide,
            parser: ReplyParser::new(start, tags, tools).with_format(format.is_some()),
            stops: StopMatcher::new(options.stop.clone()),
            markers,
            calls: turn.map(calls).unwrap_or_default(),
            continues: (turn.is_none() && !has_source) || options.chat.continues,
            marks_first_word,
        })
    }

    pub fn check_search(&self, is_search: bool) -> Result<(), Error> {
        let other = match self.guide.grammar {
            _ if !is_search || !self.guide.is_active() => return Ok(()),
            Some((_, "format")) => "a format",
            Some(_) => "tool calls that are required, strict or limited to one",
            None => "a limit on thinking",
        };
        Err(Error::invalid("num_beams", format!("num_beams does not go with {other}")))
    }

    pub fn start(&self, preparer: &Preparer, options: &Options, prompt: &[u32], seed: u64) -> (Output, Guide) {
        let context = if self.continues { prompt } else { &[] };
        let decoder = Decoder::new(preparer.tokenizer.clone(), context, !options.show_special_tokens)
            .showing(self.markers.clone());
        let decoder = if options.format.is_some() { decoder.verbatim(self.marks_first_word) } else { decoder };
        let mut hasher = blake3::Hasher::new();
        if !options.chat.tools.is_empty() {
            hasher
                .update(&seed.to_le_bytes())
                .update(&prompt.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>());
        }
        let calls = Calls { key: hasher.finalize().into(), ..self.calls };
        (Output::new(decoder, self.parser.clone(), self.stops.clone(), options.min_tokens, calls), self.guide.clone())
    }
}

fn refusal(field: &'static str, cause: lockstep_text::Error) -> Error {
    match cause {
        lockstep_text::Error::CompilerBusy => Error::new(ErrorKind::Overloaded, cause),
        _ => Error::invalid(field, cause),
    }
}

fn budget(preparer: &Preparer, turn: &Turn) -> Result<Option<Budget>, Error> {
    let Some(left) = turn.thinking_budget else { return Ok(None) };
    let tag = preparer.encode("thinking_budget", turn.dialect.thinking.close, false)?;
    let closing = preparer.known("thinking_budget", &tag)?.into();
    Ok(Some(Budget { left, closing, logits: preparer.logits }))
}
