//! Chat templates, rendered to the bytes that transformers gives.
//!
//! A template that is broken, or fails, or works too long is an error: nothing is ever rendered in its place.

mod environment;
mod inputs;
mod json;
mod methods;
mod python;
mod source;
mod syntax;

use std::error::Error as _;
use std::path::{Path, PathBuf};

use minijinja::{Environment, Value};
use serde_json::{Map, Value as Json};

use crate::Error;
use crate::config::{Config, token_text};
use environment::Refusal;
use source::{Source, Sources};

/// The name that a template has in its environment, and so in error messages.
const NAME: &str = "template";

/// A model's chat template.
#[derive(Debug)]
pub struct ChatTemplate {
    default: Compiled,
    tool_use: Option<Compiled>,
    special_tokens: Vec<(String, Value)>,
}

impl ChatTemplate {
    /// Compiles the first template found in `chat_template.jinja`, `chat_template.json` and `tokenizer_config.json`.
    pub fn from_dir(dir: &Path) -> Result<Option<Self>, Error> {
        let config = Config::from_dir(dir)?;
        source::find(dir, &config)?.map(|sources| Self::new(sources, &config)).transpose()
    }

    /// Compiles the template in `file` if there is one, and otherwise the one that `config` itself has.
    pub(crate) fn from_file_or_config(file: PathBuf, config: &Config) -> Result<Option<Self>, Error> {
        let sources = match source::from_file(file)? {
            Some(default) => Some(Sources { default, tool_use: None }),
            None => source::in_config(config)?,
        };
        sources.map(|sources| Self::new(sources, config)).transpose()
    }

    fn new(sources: Sources, config: &Config) -> Result<Self, Error> {
        let tokens = config.named_tokens().filter_map(|(name, token)| Some((name.into(), token_text(token)?.into())));
        Ok(Self {
            default: Compiled::new(sources.default)?,
            tool_use: sources.tool_use.map(Compiled::new).transpose()?,
            special_tokens: tokens.collect(),
        })
    }

    /// Whether the template's source has `text` in it.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        [&self.default].into_iter().chain(&self.tool_use).any(|template| template.source.contains(text))
    }

    /// Renders a conversation. The result has its special tokens, so encode it without adding any.
    ///
    /// `variables` may set `add_generation_prompt` (true by default), `tools` and whatever else the template reads.
    /// The role `developer` becomes `system` unless the template names that role.
    pub fn render(&self, messages: &[Json], variables: &Map<String, Json>) -> Result<String, Error> {
        let has_tools = variables.get("tools").is_some_and(|tools| !tools.is_null());
        let template = self.tool_use.as_ref().filter(|_| has_tools).unwrap_or(&self.default);
        let defaults = [("add_generation_prompt", true.into()), ("tools", ().into()), ("documents", ().into())];
        let chat: Value = messages.iter().map(|message| inputs::message(message, template.knows_developer)).collect();
        // Of two pairs with one name, the later counts.
        let pairs = (self.special_tokens.iter().map(|(name, token)| (name.as_str(), token.clone())))
            .chain(defaults)
            .chain(variables.iter().map(|(name, json)| (name.as_str(), inputs::value(json))))
            .chain([("messages", chat)]);
        template.render(Value::from_pairs(pairs), inputs::fuel(messages.iter().chain(variables.values())))
    }
}

#[derive(Debug)]
struct Compiled {
    environment: Environment<'static>,
    source: String,
    knows_developer: bool,
}

impl Compiled {
    fn new(Source { path, text }: Source) -> Result<Self, Error> {
        // Only the quoted word is the role; a system prompt may well speak of a developer.
        let knows_developer = text.contains("'developer'") || text.contains("\"developer\"");
        let compiled = environment::new().and_then(|mut environment| {
            environment.add_template_owned(NAME, syntax::translate(&text))?;
            Ok(environment)
        });
        match compiled {
            Ok(environment) => Ok(Self { environment, source: text, knows_developer }),
            Err(cause) => Err(Error::TemplateSyntax { path, cause: cause.to_string() }),
        }
    }

    fn render(&self, context: Value, fuel: u64) -> Result<String, Error> {
        // The copy shares the compiled template, and lets each render have its own budget.
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(fuel));
        environment.get_template(NAME).and_then(|template| template.render(context)).map_err(|error| {
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            match causes.find_map(|cause| cause.downcast_ref::<Refusal>()) {
                Some(Refusal(reason)) => Error::TemplateRefused { reason: reason.clone() },
                None => Error::TemplateFailed { cause: error.to_string() },
            }
        })
    }
}
