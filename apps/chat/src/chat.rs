//! A chat is a tree of messages. Editing or regenerating one adds a sibling, so nothing that was said is lost.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::attachment::Attachment;

const MAX_TITLE_CHARACTERS: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChatId(pub i64);

/// Later messages have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MessageId(pub i64);

#[derive(Clone, Debug, Default)]
pub struct Chat {
    /// A chat is stored with its first message.
    pub id: Option<ChatId>,
    pub title: String,
    pub settings: Settings,
    /// The model sees the branch from this message on, if it is on the branch.
    pub context_from: Option<MessageId>,
    messages: BTreeMap<MessageId, Message>,
    children: HashMap<Option<MessageId>, Vec<MessageId>>,
    /// What is shown, from the first message to the last.
    branch: Vec<MessageId>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub id: MessageId,
    pub parent: Option<MessageId>,
    /// In Unix seconds.
    pub created: i64,
    /// They come before the text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Arc<Attachment>>,
    pub text: String,
    pub reasoning: String,
    /// The model's messages have one, and the user's do not.
    pub reply: Option<Record>,
}

/// What is left out comes from the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub system: String,
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<u32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub max_tokens: Option<u32>,
    pub seed: Option<u32>,
    pub thinking: Option<bool>,
}

/// How a reply was made, which is enough to make it again, and how that went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub model: String,
    /// Or the remote server's address.
    pub device: String,
    /// Of the weights and the arithmetic, if the reply was exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    pub version: String,
    /// With the seed, and for a local model with the model's defaults filled in.
    pub settings: Settings,
    /// Messages at the start of the branch that the model did not see.
    pub left_out: usize,
    pub prompt_tokens: usize,
    pub tokens: usize,
    pub first_token_seconds: Option<f64>,
    pub tokens_per_second: Option<f64>,
    pub ending: Ending,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It is being made, or the app was killed meanwhile.
    #[default]
    Unfinished,
    Complete,
    Stopped,
    Length,
    /// The prompt did not fit the context, or the reply filled it.
    ContextFull,
    Failed(String),
}

impl Chat {
    /// A message's parent must be there already, so no cycle can form.
    pub fn add(&mut self, mut message: Message) {
        message.parent = message.parent.filter(|parent| self.messages.contains_key(parent));
        self.children.entry(message.parent).or_default().push(message.id);
        self.messages.insert(message.id, message);
    }

    /// Shows the branch through `id`, and below it the latest message at each fork.
    pub fn reveal(&mut self, id: MessageId) {
        let latest = |id: &MessageId| self.children.get(&Some(*id))?.last().copied();
        let known = Some(id).filter(|id| self.messages.contains_key(id)).or(self.messages.keys().next_back().copied());
        let leaf = std::iter::successors(known, latest).last();
        self.branch = std::iter::successors(leaf, |id| self.messages[id].parent).collect();
        self.branch.reverse();
    }

    pub fn branch(&self) -> impl DoubleEndedIterator<Item = &Message> + ExactSizeIterator {
        self.branch.iter().map(|id| &self.messages[id])
    }

    pub fn last(&self) -> Option<&Message> {
        self.branch().next_back()
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.messages.values()
    }

    pub fn get(&self, id: MessageId) -> Option<&Message> {
        self.messages.get(&id)
    }

    pub fn get_mut(&mut self, id: MessageId) -> Option<&mut Message> {
        self.messages.get_mut(&id)
    }

    /// The versions of a message, oldest first and with itself among them.
    pub fn versions(&self, message: &Message) -> &[MessageId] {
        &self.children[&message.parent]
    }

    /// How many messages at the start of the branch the model does not see.
    pub fn left_out(&self) -> usize {
        self.context_from.and_then(|first| self.branch.binary_search(&first).ok()).unwrap_or(0)
    }

    /// A later question for the model to start from, such that what it sees is halved and within `bytes`, or is only
    /// the last question.
    pub fn shorter_context(&self, bytes: usize) -> Option<MessageId> {
        let seen = || self.branch().skip(self.left_out());
        let mut rest: usize = seen().map(|message| message.text.len()).sum();
        let (goal, mut found) = (bytes.min(rest / 2), None);
        for (index, message) in seen().enumerate() {
            if index > 0 && message.reply.is_none() {
                found = Some(message.id);
                if rest <= goal {
                    break;
                }
            }
            rest -= message.text.len();
        }
        found
    }
}

/// The start of a text, on one line.
pub fn title_of(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().take(MAX_TITLE_CHARACTERS).collect();
    let mut title = words.join(" ");
    if let Some((end, _)) = title.char_indices().nth(MAX_TITLE_CHARACTERS) {
        title.replace_range(title[..end].rfind(' ').unwrap_or(end).., "…");
    }
    title
}
