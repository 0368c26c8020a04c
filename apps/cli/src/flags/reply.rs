//! What `run` asks of a reply. Receipts store these fields under these names.

use chrono::NaiveDateTime;
use clap::Args;
use lockstep::{Message, OutputFormat, Request, Sampling};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Given;

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Reply")]
pub struct ReplyFlags {
    /// Instructions for the model
    #[arg(long, value_name = "TEXT", conflicts_with = "raw", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// Continue the prompt as plain text, with no chat template
    #[arg(long)]
    pub raw: bool,
    /// Makes a sampled reply repeatable [default: drawn at random, and reported]
    #[arg(long, value_name = "N", value_parser = parse_seed, allow_negative_numbers = true)]
    pub seed: Option<u64>,
    /// End the reply after this many tokens [default: when the context is full]
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<usize>,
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
    json_schema: Option<Value>,
    /// Answer with text that this matches in full
    #[arg(long, conflicts_with = "json_schema", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Add an amount from -100 to 100 to a token's logit; repeatable
    #[arg(long, value_name = "ID=AMOUNT", value_parser = parse_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// What a chat template takes for the present, such as 2026-01-31T12:00:00 [default: the clock]
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "raw")]
    pub now: Option<String>,
    /// The prompt's language, for a translation model: such as eng_Latn for NLLB, or en for M2M-100
    #[arg(long, value_name = "CODE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    src_lang: Option<String>,
    /// The language to translate into
    #[arg(long, value_name = "CODE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    tgt_lang: Option<String>,
}

/// Both readings of 64 bits are taken, as the server takes them.
fn parse_seed(text: &str) -> Result<u64, &'static str> {
    text.parse().or_else(|_| text.parse().map(i64::cast_unsigned)).or(Err("write a whole number of 64 bits"))
}

fn parse_schema(text: &str) -> Result<Value, String> {
    text.parse().map_err(|cause| format!("give the JSON itself, not a file's name ({cause})"))
}

fn parse_time(text: &str) -> Result<String, &'static str> {
    text.parse::<NaiveDateTime>().map(|_| text.into()).or(Err("write a date and a time, such as 2026-01-31T12:00:00"))
}

fn parse_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parsed = text.split_once('=').and_then(|(id, amount)| id.parse().ok().zip(amount.parse().ok()));
    parsed.ok_or("write a token id and an amount, such as 42=-5")
}

impl ReplyFlags {
    /// What the command line would have refused, and a request would silently ignore.
    pub fn fault(&self) -> Option<&'static str> {
        let faults = [
            (self.raw && self.system.is_some(), "it has both raw and system"),
            (self.json_schema.is_some() && self.regex.is_some(), "it has both json_schema and regex"),
            (self.now.as_deref().is_some_and(|now| parse_time(now).is_err()), "its now is no time"),
            (self.seed.is_none(), "it has no seed"),
        ];
        faults.into_iter().find_map(|(has, fault)| has.then_some(fault))
    }

    /// Asks for the turn after `turns`, which alternate and start with the user's.
    pub fn request(&self, turns: &[Message], sampling: Sampling) -> Request {
        let request = if self.raw {
            let exchanges = turns.chunks(2).map(|exchange| exchange.iter().map(Message::text).collect::<String>());
            Request::text(exchanges.collect::<Vec<_>>().join("\n"))
        } else {
            let chat = Request::chat(self.system.iter().map(Message::system).chain(turns.iter().cloned()));
            chat.given(self.no_thinking.then_some(false), Request::thinking)
                .given(self.thinking_budget, Request::thinking_budget)
                .given(self.now.as_deref(), |chat, now| chat.template_variable("lockstep_now", now))
        };
        let schema = self.json_schema.clone().map(OutputFormat::json_schema);
        request
            .given(self.seed, Request::seed)
            .given(self.src_lang.clone(), Request::src_lang)
            .given(self.tgt_lang.clone(), Request::tgt_lang)
            .given(schema.or(self.regex.as_ref().map(OutputFormat::regex)), Request::format)
            .sampling(sampling)
            .max_tokens(self.max_tokens.unwrap_or(usize::MAX))
            .min_tokens(self.min_tokens)
            .stop(&self.stop)
            .ignore_eos(self.ignore_eos)
            .logit_bias(self.logit_bias.iter().copied())
    }
}
