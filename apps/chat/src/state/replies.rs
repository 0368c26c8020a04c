//! Asking, and following the answers.

use std::sync::Arc;

use super::State;
use crate::{
    attachment::Attachment,
    chat::{Ending, MessageId, Record, Settings, title_of},
    models::Status,
    reply::{Live, Question, Source, Turn},
};

/// Text is seldom denser than this, so a chat cut by it leaves about half of the context free.
const BYTES_PER_TWO_TOKENS: usize = 3;

/// Nor is it sparser than this, so a longer question cannot fit however much else is left out.
const MOST_BYTES_PER_TOKEN: usize = 6;

impl State {
    /// Whether there is a model, now or soon.
    pub fn can_answer(&self) -> bool {
        self.preferences.use_remote || !matches!(self.models.status, Status::Idle | Status::Failed(_))
    }

    /// The model that would answer, as a record names it.
    pub fn model(&self) -> Option<&str> {
        let name = if self.preferences.use_remote {
            Some(&self.preferences.remote.model)
        } else {
            self.models.chosen.as_ref()
        };
        name.filter(|_| self.can_answer()).map(String::as_str)
    }

    /// Whether the open chat has a reply in progress.
    pub fn is_answering(&self) -> bool {
        self.live.values().any(|live| Some(live.chat) == self.chat.id)
    }

    /// Adds a question after `parent`, and answers it. Returns whether it was saved.
    pub fn ask(&mut self, parent: Option<MessageId>, images: &[Arc<Attachment>], text: &str) -> bool {
        if self.chat.id.is_none() {
            self.chat.title =
                title_of(images.first().filter(|_| text.trim().is_empty()).map_or(text, |image| &image.name));
        }
        let added = self.store.append(&mut self.chat, parent, (images, text), None);
        let question = self.check("Your message could not be saved", added);
        question.inspect(|&question| self.answer(Some(question), self.chat.settings.clone(), None)).is_some()
    }

    /// Makes another version of a reply: afresh, or as its record says that it was made.
    pub fn regenerate(&mut self, id: MessageId, as_recorded: bool) {
        let Some(message) = self.chat.get(id) else { return };
        match message.reply.as_ref().filter(|_| as_recorded) {
            Some(record) => self.answer(message.parent, record.settings.clone(), Some(record.left_out)),
            None => self.answer(message.parent, self.chat.settings.clone(), None),
        }
    }

    pub fn stop(&mut self) {
        self.live
            .values_mut()
            .filter(|live| Some(live.chat) == self.chat.id)
            .for_each(|live| live.end(Ending::Stopped));
    }

    /// Where the model could start instead, if the chat has outgrown its context.
    pub fn shorter_context(&self) -> Option<MessageId> {
        let tokens = self.context_size().unwrap_or(usize::MAX / 4);
        let question = self.chat.branch().rfind(|message| message.reply.is_none())?;
        self.chat
            .shorter_context(tokens * BYTES_PER_TWO_TOKENS / 2)
            .filter(|_| question.text.len() / MOST_BYTES_PER_TOKEN < tokens)
    }

    /// In tokens. A remote server's is not known.
    pub fn context_size(&self) -> Option<usize> {
        self.models.engine().filter(|_| !self.preferences.use_remote).map(|engine| engine.info().max_model_len)
    }

    fn answer(&mut self, question: Option<MessageId>, mut settings: Settings, left_out: Option<usize>) {
        self.stop();
        // Some servers read a seed as a signed 32-bit number.
        settings.seed.get_or_insert_with(|| fastrand::u32(..1 << 31));
        let mut record =
            Record { version: env!("CARGO_PKG_VERSION").into(), settings: settings.clone(), ..Record::default() };
        let added = self.store.append(&mut self.chat, question, (&[], ""), Some(&record));
        let (Some(id), Some(chat)) = (self.check("The reply could not be saved", added), self.chat.id) else { return };
        record.left_out = left_out.unwrap_or_else(|| self.chat.left_out());

        let system = Turn { role: "system", images: Vec::new(), text: settings.system.clone() };
        let mut turns = Vec::from_iter((!system.text.trim().is_empty()).then_some(system));
        for message in
            self.chat.branch().skip(record.left_out).filter(|message| message.text.len() + message.images.len() > 0)
        {
            // After a reply that said nothing, two questions are one turn, since many templates want turns to alternate.
            match (turns.last_mut(), if message.reply.is_some() { "assistant" } else { "user" }) {
                (Some(last), role) if last.role == role => {
                    last.images.extend_from_slice(&message.images);
                    last.text.extend(["\n\n", &message.text]);
                }
                (_, role) => turns.push(Turn { role, images: message.images.clone(), text: message.text.clone() }),
            }
        }
        let mut live = Live::new(chat, id, record, Question { turns, settings }, self.store.clone(), self.wake.clone());
        // Only now, so that a question that is waiting for a local model never goes anywhere else.
        if self.preferences.use_remote {
            live.start(Source::Remote(self.preferences.remote.clone()));
        }
        self.live.insert(id, live);
        self.relist();
        self.poll_replies();
    }

    pub(super) fn poll_replies(&mut self) {
        let (mut ended, mut unsaved) = (Vec::new(), None);
        for (&id, live) in &mut self.live {
            match &self.models.status {
                _ if !live.is_waiting() => {}

                Status::Ready(engine) => live.start(Source::Local(engine.clone())),
                Status::Idle | Status::Failed(_) => live.end(Ending::Failed("no model is loaded".into())),
                Status::Downloading | Status::Loading(_) => {}
            }
            let draft = live.draft();
            ended.extend((draft.record.ending != Ending::Unfinished).then_some(id));
            unsaved = unsaved.or(draft.unsaved);
            if let Some(message) = self.chat.get_mut(id) {
                (message.text, message.reasoning, message.reply) = (draft.text, draft.reasoning, Some(draft.record));
            }
        }
        self.live.retain(|id, _| !ended.contains(id));
        if let Some(cause) = unsaved {
            self.report("A reply could not be saved", cause);
        }
    }
}
