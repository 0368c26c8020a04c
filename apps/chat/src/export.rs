//! A chat as a file for people, or for programs.

use serde_json::json;

use crate::chat::Chat;

/// Rises when a field of the JSON goes or changes its meaning.
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug)]
pub enum Export {
    /// The branch that is shown.
    Markdown,
    /// Every branch, with each reply's record.
    Json,
}

impl Export {
    pub fn render(self, chat: &Chat) -> String {
        match self {
            Export::Markdown => markdown(chat),
            Export::Json => {
                let (branch, messages): (Vec<_>, Vec<_>) =
                    (chat.branch().map(|message| message.id).collect(), chat.messages().collect());
                let file = json!({"version": FORMAT_VERSION, "title": chat.title, "settings": chat.settings, "branch": branch, "messages": messages});
                format!("{file:#}\n")
            }
        }
    }

    /// A name that every file system takes.
    pub fn file_name(self, title: &str) -> String {
        let words: Vec<_> =
            title.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let stem: String = ["chat"].into_iter().chain(words).collect::<Vec<_>>().join("-").chars().take(60).collect();
        format!("{stem}.{}", if matches!(self, Export::Markdown) { "md" } else { "json" })
    }
}

fn markdown(chat: &Chat) -> String {
    let mut parts = vec![format!("# {}", chat.title)];
    if !chat.settings.system.is_empty() {
        parts.extend(["## System".into(), chat.settings.system.clone()]);
    }
    for message in chat.branch() {
        parts.push(format!("## {}", message.reply.as_ref().map_or("You", |record| &record.model)));
        if !message.reasoning.is_empty() {
            parts.push(format!("> {}", message.reasoning.replace('\n', "\n> ")));
        }
        parts.extend(message.images.iter().map(|image| format!("![An image]({})", image.data_url())));
        parts.push(message.text.clone());
    }
    parts.join("\n\n") + "\n"
}
