//! `/v1/chat/completions`. The role goes out with the first piece of the reply, never before it.

use lockstep::{Engine, Message, Reply, Request, Token};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{MAX_TOP_LOGPROBS, Route, options, unsupported};
use crate::{
    body::{Body, TextOr},
    failure::Failure,
    pieces::Piece,
};

const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "function"];

#[derive(Clone)]
pub(crate) struct Chat {
    logprobs: bool,
    role_sent: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a role")]
struct Turn {
    role: String,
    content: Option<TextOr<Part>>,
    tool_calls: Option<Vec<IgnoredAny>>,
    function_call: Option<IgnoredAny>,
    audio: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Part {
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
}

impl Route for Chat {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn submit(body: &Body<'_>, n: usize, engine: &Engine) -> Result<(Self, Vec<Reply>), Failure> {
        unsupported::refuse(body, unsupported::IN_CHAT)?;
        let turns = body.require::<Vec<Turn>>("messages")?.into_iter().enumerate();
        let messages = turns.map(|(index, turn)| turn.into_message(&format!("messages[{index}]")));
        let request = options::apply(body, Request::chat(messages.collect::<Result<Vec<_>, _>>()?))?;
        let logprobs = body.flag("logprobs")?;
        let request = match body.count("top_logprobs", MAX_TOP_LOGPROBS)?.unwrap_or(0) {
            top if logprobs => request.logprobs(top),
            0 => request,
            _ => return Err(Failure::invalid("top_logprobs", "top_logprobs needs logprobs to be true")),
        };
        Ok((Chat { logprobs, role_sent: false }, engine.submit_choices(request, n)?))
    }

    fn choice(&mut self, piece: &Piece, streamed: bool, engine: &Engine) -> Value {
        let message = match std::mem::replace(&mut self.role_sent, true) {
            false => json!({"role": "assistant", "content": piece.text}),
            true if piece.text.is_empty() => json!({}),
            true => json!({"content": piece.text}),
        };
        let mut choice = json!({if streamed { "delta" } else { "message" }: message, "logprobs": null});
        if self.logprobs {
            choice["logprobs"]["content"] = piece.tokens.iter().map(|token| scored(token, engine)).collect();
        }
        choice
    }
}

impl Turn {
    fn into_message(self, path: &str) -> Result<Message, Failure> {
        if !ROLES.contains(&self.role.as_str()) {
            let field = format!("{path}.role");
            let message = format!("{field} is {:?}, and must be one of {}", self.role, ROLES.join(", "));
            return Err(Failure::invalid(&field, message));
        }
        let extras = [
            ("tool_calls", self.tool_calls.is_some_and(|calls| !calls.is_empty())),
            ("function_call", self.function_call.is_some()),
            ("audio", self.audio.is_some()),
        ];
        if let Some((name, _)) = extras.into_iter().find(|&(_, given)| given) {
            return Err(Failure::unsupported(&format!("{path}.{name}"), "leave it out"));
        }
        let content = match self.content {
            None => String::new(),
            Some(TextOr::Text(text)) => text,
            Some(TextOr::List(parts)) => {
                let parts = parts.into_iter().enumerate();
                let texts = parts.map(|(index, part)| part.into_text(&format!("{path}.content[{index}]")));
                texts.collect::<Result<Vec<_>, _>>()?.join("\n")
            }
        };
        Ok(Message::new(self.role, content))
    }
}

impl Part {
    fn into_text(self, path: &str) -> Result<String, Failure> {
        let text = match self.r#type.as_str() {
            "text" => self.text,
            "refusal" => self.refusal,
            other => return Err(Failure::unsupported(path, &format!("its type is {other:?}, and only text is read"))),
        };
        text.ok_or_else(|| {
            let field = format!("{path}.{}", self.r#type);
            Failure::invalid(&field, format!("{field} is required"))
        })
    }
}

fn scored(token: &Token, engine: &Engine) -> Value {
    let entry = |id, logprob: Option<f32>| {
        let bytes = engine.token_bytes(id);
        json!({"token": String::from_utf8_lossy(&bytes), "logprob": logprob, "bytes": bytes})
    };
    let mut chosen = entry(token.id, token.logprob);
    chosen["top_logprobs"] = token.top_logprobs.iter().map(|&(id, logprob)| entry(id, Some(logprob))).collect();
    chosen
}
