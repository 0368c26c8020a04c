//! The turns of a chat.

use lockstep_text::{IMAGE_MARK, VIDEO_MARK};
use serde_json::{Value, json};

use crate::{Image, ToolCall, image::Media};

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Message {
    pub(crate) role: String,
    content: String,
    /// Each with the bytes of the content that come before it.
    pub(crate) media: Vec<(usize, Media)>,
    name: Option<String>,
    reasoning: Option<String>,
    pub(crate) tool_calls: Vec<ToolCall>,
    tool_call_id: Option<String>,
}

impl Message {
    /// A turn with any role that the model's template knows. `developer` becomes `system` unless it knows that too.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        let (role, content) = (role.into(), content.into());
        Message {
            role,
            content,
            media: Vec::new(),
            name: None,
            reasoning: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
        }
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Message::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Message::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Message::new("assistant", content)
    }

    /// The result of the [`ToolCall`] with this id.
    pub fn tool(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Message { tool_call_id: Some(call_id.into()), ..Message::new("tool", content) }
    }

    /// Adds an image after what a user's or a tool's turn has so far.
    pub fn with_image(self, image: Image) -> Self {
        self.with_media(Media { frames: vec![image], rate: None })
    }

    /// Likewise a video, as frames that were taken this many to a second.
    pub fn with_video(self, frames: impl IntoIterator<Item = Image>, frames_per_second: f64) -> Self {
        self.with_media(Media { frames: frames.into_iter().collect(), rate: Some(frames_per_second) })
    }

    /// Likewise more text.
    pub fn with_text(mut self, text: impl AsRef<str>) -> Self {
        self.content += text.as_ref();
        self
    }

    fn with_media(mut self, media: Media) -> Self {
        self.media.push((self.content.len(), media));
        self
    }

    /// Who spoke, for the templates that say so.
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Message { name: Some(name.into()), ..self }
    }

    /// What the model thought first. Most templates show only the thoughts since the user last spoke.
    pub fn with_reasoning(self, reasoning: impl Into<String>) -> Self {
        Message { reasoning: Some(reasoning.into()).filter(|text| !text.is_empty()), ..self }
    }

    /// The calls that the model made.
    pub fn with_tool_calls(self, calls: impl IntoIterator<Item = ToolCall>) -> Self {
        Message { tool_calls: calls.into_iter().collect(), ..self }
    }

    /// The text of the turn.
    pub fn text(&self) -> &str {
        &self.content
    }

    /// As transformers takes it. A null field counts as absent.
    pub(crate) fn for_template(&self, has_video_parts: bool) -> Value {
        let mut content = self.content.clone();
        for (place, media) in self.media.iter().rev() {
            content.insert_str(*place, if media.rate.is_some() && has_video_parts { VIDEO_MARK } else { IMAGE_MARK });
        }
        let calls: Vec<_> = self.tool_calls.iter().map(ToolCall::for_template).collect();
        json!({
            "role": self.role,
            "content": content,
            "name": self.name,
            "reasoning": self.reasoning,
            "tool_calls": (!calls.is_empty()).then_some(calls),
            "tool_call_id": self.tool_call_id,
        })
    }
}
