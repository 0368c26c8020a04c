//! The fields that every protocol takes: how to sample, when to stop, and vLLM's additions. Their ranges and defaults
//! are the engine's, so a field that is left out stays unset here.

use std::{collections::BTreeMap, time::Duration};

use lockstep::{EarlyStopping, OutputFormat, Request, Sampling, Tool, ToolChoice};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    body::{Body, TextOr},
    failure::Failure,
};

/// The last that is given counts.
const MAX_TOKENS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

pub(crate) trait Given: Sized {
    /// Calls a builder's method if its field was given.
    fn given<T>(self, value: Option<T>, set: impl Fn(Self, T) -> Self) -> Self {
        value.into_iter().fold(self, set)
    }
}

impl Given for Request {}
impl Given for Tool {}
impl Given for lockstep::Message {}

/// `format` is what the protocol's own fields ask for.
pub(crate) fn apply(body: &Body<'_>, mut request: Request, format: Option<OutputFormat>) -> Result<Request, Failure> {
    for name in MAX_TOKENS {
        request = request.given(body.count(name, usize::MAX)?, Request::max_tokens);
    }
    let stop = match body.get("stop")?.or(body.get("stop_sequences")?) {
        Some(TextOr::Text(stop)) => vec![stop],
        Some(TextOr::List(stops)) => stops,
        None => Vec::new(),
    };
    Ok(with_search(body, request)?
        .given(body.get::<String>("src_lang")?, Request::src_lang)
        .given(body.get::<String>("tgt_lang")?, Request::tgt_lang)
        .given(seed(body)?, Request::seed)
        .given(timeout(body)?, Request::timeout)
        .given(only_format(body, format)?, Request::format)
        .given(body.get("skip_special_tokens")?, Request::skip_special_tokens)
        .given(body.get("add_special_tokens")?, Request::add_special_tokens)
        .sampling(sampling(body)?)
        .logit_bias(body.get::<BTreeMap<u32, f32>>("logit_bias")?.unwrap_or_default())
        .min_tokens(body.count("min_tokens", usize::MAX)?.unwrap_or(0))
        .cache_salt(body.get::<String>("cache_salt")?.unwrap_or_default())
        .stop(stop)
        .stop_token_ids(body.get::<Vec<u32>>("stop_token_ids")?.unwrap_or_default())
        .ignore_eos(body.flag("ignore_eos")?))
}

fn with_search(body: &Body<'_>, request: Request) -> Result<Request, Failure> {
    let beams = body.count("num_beams", usize::MAX)?;
    if beams > Some(1) && body.flag("stream")? {
        return Err(Failure::invalid(
            "stream",
            "a search with num_beams has no text until it ends, so it cannot be streamed",
        ));
    }
    let stopping =
        body.raw("early_stopping").map(|json| json.trim_matches('"').parse::<EarlyStopping>()).transpose()?;
    Ok(request
        .given(beams, Request::num_beams)
        .given(body.get("length_penalty")?, Request::length_penalty)
        .given(stopping, Request::early_stopping))
}

/// The fields that reach a chat's template. `effort` is OpenAI's word for how much to think.
pub(crate) fn apply_to_chat(body: &Body<'_>, mut request: Request, effort: Option<String>) -> Result<Request, Failure> {
    let mut variables = Map::new();
    if let Some(effort) = effort {
        variables.extend([
            ("enable_thinking".into(), (effort != "none").into()),
            ("reasoning_effort".into(), effort.into()),
        ]);
    }
    variables
        .extend(body.get::<bool>("add_generation_prompt")?.map(|add| ("add_generation_prompt".into(), add.into())));
    variables.extend(body.get::<Vec<Value>>("documents")?.map(|documents| ("documents".into(), documents.into())));
    variables.extend(body.get::<Map<_, _>>("chat_template_kwargs")?.unwrap_or_default());
    for (name, value) in variables {
        request = request.template_variable(name, value);
    }
    Ok(request
        .given(body.count("thinking_token_budget", usize::MAX)?, Request::thinking_budget)
        .given(body.get("parallel_tool_calls")?, Request::parallel_tool_calls)
        .given(body.get("continue_final_message")?, Request::continue_final_message))
}

pub(crate) fn tool(name: String, description: Option<String>, parameters: Option<Value>, strict: Option<bool>) -> Tool {
    Tool::new(name)
        .given(description, Tool::with_description)
        .given(parameters, Tool::with_parameters)
        .given(strict, Tool::with_strict)
}

/// OpenAI's words for a choice that names no tool.
pub(crate) fn tool_mode(word: &Value) -> Option<ToolChoice> {
    match word.as_str()? {
        "auto" => Some(ToolChoice::Auto),
        "none" => Some(ToolChoice::None),
        "required" => Some(ToolChoice::Required),
        _ => None,
    }
}

/// The format that OpenAI's and Anthropic's protocols write as a `type`, and perhaps a schema.
pub(crate) fn typed_format(kind: &str, schema: Option<Value>, path: &str) -> Result<Option<OutputFormat>, Failure> {
    match (kind, schema) {
        ("text", _) => Ok(None),
        ("json_object", _) => Ok(Some(OutputFormat::json_object())),
        ("json_schema", Some(schema)) => Ok(Some(OutputFormat::json_schema(schema))),
        ("json_schema", None) => Err(Failure::invalid(path, format!("{path} has the type json_schema, and no schema"))),
        _ => Err(Failure::unsupported(
            path,
            &format!("its type is {kind:?}, and must be text, json_object or json_schema"),
        )),
    }
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object", deny_unknown_fields)]
struct Structured {
    json: Option<Value>,
    regex: Option<String>,
    choice: Option<Vec<String>>,
    grammar: Option<String>,
    json_object: Option<bool>,
    structural_tag: Option<Value>,
    whitespace_pattern: Option<String>,
    #[serde(default)]
    disable_any_whitespace: bool,
    #[serde(default)]
    disable_additional_properties: bool,
}

fn only_format(body: &Body<'_>, own: Option<OutputFormat>) -> Result<Option<OutputFormat>, Failure> {
    let older = Structured {
        json: body.get("guided_json")?,
        regex: body.get("guided_regex")?,
        choice: body.get("guided_choice")?,
        grammar: body.get("guided_grammar")?,
        ..Structured::default()
    };
    let mut formats = Vec::from_iter(own);
    for given in body.get("structured_outputs")?.into_iter().chain([older]) {
        let Structured { json, regex, choice, grammar, json_object, .. } = given;
        if given.structural_tag.is_some()
            || given.whitespace_pattern.is_some()
            || given.disable_any_whitespace
            || given.disable_additional_properties
        {
            return Err(Failure::unsupported(
                "structured_outputs",
                "give only json, json_object, regex, choice or grammar",
            ));
        }
        let quoted = |text: &str| {
            serde_json::from_str(text)
                .map_err(|cause| Failure::invalid("format", format!("the schema is not JSON: {cause}")))
        };
        let schema =
            json.map(|json| if let Value::String(text) = json { quoted(&text) } else { Ok(json) }).transpose()?;
        let object = json_object.filter(|&asked| asked).map(|_| OutputFormat::json_object());
        formats.extend(
            [
                schema.map(OutputFormat::json_schema),
                regex.map(OutputFormat::regex),
                choice.map(OutputFormat::choice),
                grammar.map(OutputFormat::grammar),
                object,
            ]
            .into_iter()
            .flatten(),
        );
    }
    match formats.len() {
        0 | 1 => Ok(formats.pop()),
        count => Err(Failure::invalid("format", format!("the request gives {count} output formats; give one"))),
    }
}

fn sampling(body: &Body<'_>) -> Result<Sampling, Failure> {
    let mut sampling = Sampling::default();
    sampling.temperature = body.get("temperature")?;
    sampling.top_k = top_k(body)?;
    sampling.top_p = body.get("top_p")?;
    sampling.min_p = body.get("min_p")?;
    sampling.repetition_penalty = body.get("repetition_penalty")?;
    sampling.presence_penalty = body.get("presence_penalty")?;
    sampling.frequency_penalty = body.get("frequency_penalty")?;
    Ok(sampling)
}

pub(crate) fn timeout(body: &Body<'_>) -> Result<Option<Duration>, Failure> {
    match body.get::<f64>("timeout")? {
        Some(seconds) if seconds <= 0.0 => {
            Err(Failure::invalid("timeout", format!("timeout is {seconds}, and must be above 0 seconds")))
        }
        seconds => Ok(seconds.map(|seconds| Duration::try_from_secs_f64(seconds.max(1e-9)).unwrap_or(Duration::MAX))),
    }
}

fn top_k(body: &Body<'_>) -> Result<Option<u32>, Failure> {
    match body.get::<i64>("top_k")? {
        Some(k @ ..-1) => Err(Failure::invalid("top_k", format!("top_k is {k}, and must be -1 or 0 for off, or more"))),
        k => Ok(k.map(|k| k.max(0).try_into().unwrap_or(u32::MAX))),
    }
}

/// OpenAI's seeds are signed and the engine's are not, so both readings of 64 bits are taken.
fn seed(body: &Body<'_>) -> Result<Option<u64>, Failure> {
    let bits = |json: &str| {
        let seed = json.parse().or_else(|_| json.parse().map(i64::cast_unsigned));
        seed.map_err(|_| Failure::invalid("seed", format!("seed is {json}, and must be a whole number of 64 bits")))
    };
    body.raw("seed").map(bits).transpose()
}
