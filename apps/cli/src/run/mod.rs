//! `lockstep run`: one reply, or a chat. Only the model's words go to standard output.

mod chat;
mod interrupt;
mod prompt;
mod reply;

use clap::Args;
use lockstep::{Engine, FinishReason, Message, OutputFormat, Request, Sampling};

use crate::{
    Error,
    flags::{EngineFlags, Given, SamplingFlags},
    output,
};
use interrupt::{Ends, Interrupt};

/// For checkpoints that suggest nothing. Small models ramble when sampled from their whole distribution.
const TEMPERATURE: f32 = 0.7;
const TOP_P: f32 = 0.9;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    engine: EngineFlags,
    /// What to answer [default: standard input if it is piped, or else a chat]
    #[arg(help_heading = None)]
    prompt: Option<String>,
    /// What is left of a prompt that was not quoted.
    #[arg(hide = true)]
    stray: Vec<String>,
    #[command(flatten)]
    reply: ReplyFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Reply")]
struct ReplyFlags {
    /// Instructions for the model
    #[arg(long, value_name = "TEXT", conflicts_with = "raw", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt as plain text, with no chat template
    #[arg(long)]
    raw: bool,
    /// Makes a sampled reply repeatable [default: drawn at random, and reported]
    #[arg(long, value_name = "N", value_parser = parse_seed, allow_negative_numbers = true)]
    seed: Option<u64>,
    /// End the reply after this many tokens [default: when the context is full]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Let no stop token or stop string end the reply within this many tokens
    #[arg(long, value_name = "N", default_value_t)]
    min_tokens: usize,
    /// End the reply just before this text; repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Carry on past the model's end-of-sequence tokens
    #[arg(long)]
    ignore_eos: bool,
    /// Answer without thinking first, if the model is one that thinks
    #[arg(long, conflicts_with = "raw")]
    no_thinking: bool,
    /// End the model's thinking after this many tokens
    #[arg(long, value_name = "N", conflicts_with_all = ["raw", "no_thinking"])]
    thinking_budget: Option<usize>,
    /// Answer with JSON that fits this schema, given as JSON text
    #[arg(long, value_name = "SCHEMA", value_parser = parse_schema)]
    json_schema: Option<OutputFormat>,
    /// Answer with text that this matches in full
    #[arg(long, conflicts_with = "json_schema", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Add an amount from -100 to 100 to a token's logit; repeatable
    #[arg(long, value_name = "ID=AMOUNT", value_parser = parse_bias)]
    logit_bias: Vec<(u32, f32)>,
}

/// Both readings of 64 bits are taken, as the server takes them.
fn parse_seed(text: &str) -> Result<u64, &'static str> {
    text.parse().or_else(|_| text.parse().map(i64::cast_unsigned)).or(Err("write a whole number of 64 bits"))
}

fn parse_schema(text: &str) -> Result<OutputFormat, String> {
    text.parse()
        .map(OutputFormat::json_schema)
        .map_err(|cause| format!("give the JSON itself, not a file's name ({cause})"))
}

fn parse_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parsed = text.split_once('=').and_then(|(id, amount)| id.parse().ok().zip(amount.parse().ok()));
    parsed.ok_or("write a token id and an amount, such as 42=-5")
}

impl Run {
    pub fn execute(self) -> Result<(), Error> {
        if let (Some(first), [second, ..]) = (&self.prompt, &self.stray[..]) {
            let whole = format!("{first} {}", self.stray.join(" "));
            return Err(Error::Usage(format!("unexpected argument '{second}'; put the prompt in quotes: {whole:?}")));
        }
        let prompt = prompt::read(self.prompt)?;
        let speaker = Speaker::new(self.engine.load(self.sampling.sampling())?, self.reply)?;
        let Some(prompt) = prompt else {
            return chat::converse(&speaker, &Interrupt::listen(Ends::Reply)?);
        };
        match reply::stream(&speaker, &[Message::user(prompt)], &Interrupt::listen(Ends::Process)?)?.reason {
            FinishReason::Cancelled => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }
}

/// An engine, and how it is to reply.
struct Speaker {
    engine: Engine,
    flags: ReplyFlags,
    sampling: Sampling,
}

impl Speaker {
    fn new(engine: Engine, mut flags: ReplyFlags) -> Result<Self, Error> {
        if !flags.raw && !engine.info().has_chat_template {
            if flags.system.is_some() {
                return Err(Error::SystemWithoutTemplate);
            }
            output::note("note: this model has no chat template, so it continues the prompt as plain text");
            flags.raw = true;
        }
        let mut sampling = engine.info().default_sampling;
        if sampling.temperature.is_none() {
            sampling.temperature = Some(TEMPERATURE);
            sampling.top_p.get_or_insert(TOP_P);
        }
        Ok(Speaker { engine, flags, sampling })
    }

    /// Asks for the turn after `turns`, which alternate and start with the user's.
    fn request(&self, turns: &[Message]) -> Request {
        let flags = &self.flags;
        let request = if flags.raw {
            let exchanges = turns.chunks(2).map(|exchange| exchange.iter().map(Message::text).collect::<String>());
            Request::text(exchanges.collect::<Vec<_>>().join("\n"))
        } else {
            let chat = Request::chat(flags.system.iter().map(Message::system).chain(turns.iter().cloned()));
            chat.given(flags.no_thinking.then_some(false), Request::thinking)
                .given(flags.thinking_budget, Request::thinking_budget)
        };
        request
            .given(flags.seed, Request::seed)
            .given(flags.json_schema.clone().or(flags.regex.as_ref().map(OutputFormat::regex)), Request::format)
            .sampling(self.sampling)
            .max_tokens(flags.max_tokens.unwrap_or(usize::MAX))
            .min_tokens(flags.min_tokens)
            .stop(&flags.stop)
            .ignore_eos(flags.ignore_eos)
            .logit_bias(flags.logit_bias.iter().copied())
    }

    fn uses_seed(&self) -> bool {
        self.sampling.temperature != Some(0.0) && self.sampling.top_k != Some(1)
    }
}
