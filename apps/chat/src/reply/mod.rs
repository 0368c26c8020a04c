//! A reply in progress. One thread reads it from its source, and another writes it down.
//!
//! The second saves on its own clock, so text reaches the disk while the window is hidden and while the source is
//! silent. It also ends a reply at once, whatever the source is waiting for.

mod local;
pub mod remote;

use std::{
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use lockstep::Engine;

use crate::{
    attachment::Attachment,
    chat::{ChatId, Ending, MessageId, Record, Settings},
    preferences::Remote,
    store::Store,
    task::{Wake, lock, or_else_on_panic},
};

/// No text waits longer than this to be saved.
const SAVE_WITHIN: Duration = Duration::from_millis(250);

/// What to ask a model.
pub struct Question {
    /// The system prompt is among them.
    pub turns: Vec<Turn>,
    /// They have a seed.
    pub settings: Settings,
}

pub struct Turn {
    pub role: &'static str,
    pub images: Vec<Arc<Attachment>>,
    pub text: String,
}

pub enum Source {
    Local(Engine),
    Remote(Remote),
}

enum Signal {
    Began {
        model: String,
        device: String,
        fingerprint: Option<String>,
        settings: Settings,
    },
    Prefill(usize, usize),
    Token,
    Reasoning(String),
    Text(String),
    /// A server's own counts of the prompt's and the reply's tokens.
    Counted(usize, usize),
    Ended(Ending),
}

#[derive(Clone, Default)]
pub struct Draft {
    pub text: String,
    pub reasoning: String,
    pub record: Record,
    /// Tokens of the prompt that have been read, and all of them.
    pub prefill: Option<(usize, usize)>,
    /// Why it could not be saved.
    pub unsaved: Option<String>,
}

/// Dropping it stops the reply, and waits until that is saved.
pub struct Live {
    pub chat: ChatId,
    /// Until there is a model to ask.
    question: Option<Question>,
    draft: Arc<Mutex<Draft>>,
    signals: Sender<Signal>,
    scribe: Option<JoinHandle<()>>,
}

impl Live {
    pub fn new(chat: ChatId, id: MessageId, record: Record, question: Question, store: Store, wake: Wake) -> Self {
        let ((signals, inbox), draft) = (mpsc::channel(), Arc::new(Mutex::new(Draft { record, ..Draft::default() })));
        let scribe = Scribe { id, store, wake, draft: draft.clone(), began: Instant::now(), first_token: None };
        Live { chat, question: Some(question), draft, signals, scribe: Some(thread::spawn(move || scribe.run(&inbox))) }
    }

    pub fn is_waiting(&self) -> bool {
        self.question.is_some()
    }

    pub fn start(&mut self, source: Source) {
        let (Some(question), signals) = (self.question.take(), self.signals.clone()) else { return };
        thread::spawn(move || {
            // A source stops when nobody listens any more.
            let send = |signal| signals.send(signal).or(Err(Ending::Stopped));
            let ask = || match source {
                Source::Local(engine) => local::ask(&engine, question, send),
                Source::Remote(remote) => remote::ask(&remote, question, send),
            };
            let (Ok(ending) | Err(ending)) = or_else_on_panic(ask, |cause| Err(Ending::Failed(cause)));
            send(Signal::Ended(ending)).ok();
        });
    }

    pub fn end(&mut self, ending: Ending) {
        self.question = None;
        // This fails only if the reply has ended already.
        self.signals.send(Signal::Ended(ending)).ok();
    }

    pub fn draft(&self) -> Draft {
        lock(&self.draft).clone()
    }

    pub fn prefill(&self) -> Option<(usize, usize)> {
        lock(&self.draft).prefill
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.end(Ending::Stopped);
        self.scribe.take().map(JoinHandle::join);
    }
}

struct Scribe {
    id: MessageId,
    store: Store,
    wake: Wake,
    draft: Arc<Mutex<Draft>>,
    began: Instant,
    first_token: Option<Instant>,
}

impl Scribe {
    fn run(mut self, inbox: &Receiver<Signal>) {
        let mut due = None::<Instant>;
        loop {
            let wait = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            match inbox.recv_timeout(wait) {
                Ok(Signal::Ended(ending)) => return self.save(ending),
                Ok(signal) => self.take(signal),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.save(Ending::Stopped),
            }
            if *due.get_or_insert_with(|| Instant::now() + SAVE_WITHIN) <= Instant::now() {
                due = None;
                self.save(Ending::Unfinished);
            }
        }
    }

    fn take(&mut self, signal: Signal) {
        let mut draft = lock(&self.draft);
        let Draft { text, reasoning, record, prefill, .. } = &mut *draft;
        match signal {
            Signal::Began { model, device, fingerprint, settings } => {
                record.fingerprint = fingerprint;
                (record.model, record.device, record.settings, self.began) = (model, device, settings, Instant::now())
            }
            Signal::Prefill(done, total) => (*prefill, record.prompt_tokens) = (Some((done, total)), total),
            Signal::Token => {
                let first = *self.first_token.get_or_insert_with(Instant::now);
                record.first_token_seconds = Some((first - self.began).as_secs_f64());
                record.tokens_per_second =
                    (record.tokens > 1).then(|| record.tokens as f64 / first.elapsed().as_secs_f64());
                record.tokens += 1;
            }
            Signal::Reasoning(more) => *reasoning += &more,
            Signal::Text(more) => *text += &more,
            Signal::Counted(prompt, reply) => (record.prompt_tokens, record.tokens) = (prompt, reply),
            Signal::Ended(_) => {}
        }
        drop(draft);
        (self.wake)();
    }

    /// The window learns of an ending only once the file has it.
    fn save(&self, ending: Ending) {
        let Draft { text, reasoning, record, .. } = lock(&self.draft).clone();
        let saved = self.store.save_reply(self.id, &text, &reasoning, &Record { ending: ending.clone(), ..record });
        let mut draft = lock(&self.draft);
        (draft.record.ending, draft.unsaved) = (ending, saved.err().map(|cause| cause.to_string()));
        drop(draft);
        (self.wake)();
    }
}
