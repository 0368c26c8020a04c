//! Chats and preferences in SQLite. Each method is one transaction, and clones share the connection.

mod file;

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

pub use file::{OpenError, announce, set_aside};
use rusqlite::{Connection, OptionalExtension, Result, Row, params, types::Type};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    attachment::Attachment,
    chat::{Chat, ChatId, Message, MessageId, Record},
    preferences::Preferences,
    task::lock,
};

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

/// A line of the sidebar.
#[derive(Clone, Debug)]
pub struct Listed {
    pub id: ChatId,
    pub title: String,
    /// The latest message that has what was searched for.
    pub found: Option<MessageId>,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Ok(Store(Arc::new(Mutex::new(file::open(path)?))))
    }

    /// For when the file cannot be used.
    pub fn in_memory() -> Self {
        let connection =
            Connection::open_in_memory().and_then(file::prepare).expect("a new database needs only memory");
        Store(Arc::new(Mutex::new(connection)))
    }

    pub fn preferences(&self) -> Result<Preferences> {
        let read = lock(&self.0).query_row("SELECT json FROM preferences", [], |row| from_json(row, 0));
        Ok(read.optional()?.flatten().unwrap_or_default())
    }

    pub fn save_preferences(&self, preferences: &Preferences) -> Result<()> {
        lock(&self.0).execute("REPLACE INTO preferences VALUES (1, ?1)", [to_json(&preferences.to_keep())?]).map(drop)
    }

    /// The chats that have `search` in their title or in a message, whatever its case. The latest to change is first.
    pub fn list(&self, search: &str) -> Result<Vec<Listed>> {
        const QUERY: &str = "
            SELECT id, title, iif(?1 = '', NULL, (
                SELECT id FROM messages WHERE chat = chats.id AND instr(folded(text), ?1) ORDER BY id DESC LIMIT 1
            )) AS found
            FROM chats WHERE NOT deleted AND (?1 = '' OR instr(folded(title), ?1) OR found)
            ORDER BY (SELECT max(id) FROM messages WHERE chat = chats.id) DESC";
        let listed =
            |row: &Row<'_>| Ok(Listed { id: ChatId(row.get(0)?), title: row.get(1)?, found: message_id(row, 2)? });
        lock(&self.0).prepare_cached(QUERY)?.query_map([search.trim().to_lowercase()], listed)?.collect()
    }

    pub fn load(&self, id: ChatId) -> Result<Chat> {
        let (connection, mut chat) = (lock(&self.0), Chat::default());
        let leaf = connection.query_row(
            "SELECT title, settings, context_from, leaf FROM chats WHERE id = ?1",
            [id.0],
            |row| {
                (chat.id, chat.title, chat.settings) = (Some(id), row.get(0)?, from_json(row, 1)?.unwrap_or_default());
                chat.context_from = message_id(row, 2)?;
                message_id(row, 3)
            },
        )?;
        let mut query = connection.prepare_cached(
            "SELECT id, parent, created, text, reasoning, reply FROM messages WHERE chat = ?1 ORDER BY id",
        )?;
        for message in query.query_map([id.0], message)? {
            chat.add(message?);
        }
        let mut query = connection.prepare_cached(
            "SELECT message, name, width, thumbnail, file FROM images JOIN messages ON messages.id = message WHERE chat = ?1 ORDER BY images.id",
        )?;
        for found in query.query_map([id.0], |row| Ok((MessageId(row.get(0)?), attachment(row)?)))? {
            let (message, image) = found?;
            chat.get_mut(message).into_iter().for_each(|message| message.images.push(image.clone()));
        }
        chat.reveal(leaf.unwrap_or(MessageId(0)));
        Ok(chat)
    }

    /// All but its title and its messages. A chat that has none is not stored.
    pub fn save(&self, chat: &Chat) -> Result<()> {
        let ids = [chat.id.map(|id| id.0), chat.last().map(|last| last.id.0), chat.context_from.map(|id| id.0)];
        let update = "UPDATE chats SET leaf = ?2, context_from = ?3, settings = ?4 WHERE id = ?1";
        lock(&self.0).execute(update, params![ids[0], ids[1], ids[2], to_json(&chat.settings)?]).map(drop)
    }

    /// Adds a message, and shows it. If that fails, neither the file nor `chat` has changed.
    pub fn append(
        &self,
        chat: &mut Chat,
        parent: Option<MessageId>,
        (images, text): (&[Arc<Attachment>], &str),
        reply: Option<&Record>,
    ) -> Result<MessageId> {
        let mut connection = lock(&self.0);
        let change = connection.transaction()?;
        let create = "INSERT INTO chats (title, settings) VALUES (?1, ?2) RETURNING id";
        let id = match chat.id {
            Some(id) => id,
            None => ChatId(change.query_row(create, [&chat.title, &to_json(&chat.settings)?], |row| row.get(0))?),
        };
        let insert = "INSERT INTO messages (chat, parent, text, reply) VALUES (?1, ?2, ?3, ?4) RETURNING id, parent, created, text, reasoning, reply";
        let added = change.query_row(
            insert,
            params![id.0, parent.map(|id| id.0), text, reply.map(to_json).transpose()?],
            message,
        )?;
        for Attachment { name, image, width, thumbnail } in images.iter().map(|image| &**image) {
            let insert = "INSERT INTO images (message, name, width, thumbnail, file) VALUES (?1, ?2, ?3, ?4, ?5)";
            change.execute(insert, params![added.id.0, name, *width as i64, thumbnail, image.bytes()])?;
        }
        change.execute("UPDATE chats SET leaf = ?2 WHERE id = ?1", [id.0, added.id.0])?;
        change.commit()?;
        let leaf = added.id;
        chat.id = Some(id);
        chat.add(Message { images: images.into(), ..added });
        chat.reveal(leaf);
        Ok(leaf)
    }

    pub fn save_reply(&self, id: MessageId, text: &str, reasoning: &str, record: &Record) -> Result<()> {
        let update = "UPDATE messages SET text = ?2, reasoning = ?3, reply = ?4 WHERE id = ?1";
        lock(&self.0).prepare_cached(update)?.execute(params![id.0, text, reasoning, to_json(record)?]).map(drop)
    }

    pub fn rename(&self, id: ChatId, title: &str) -> Result<()> {
        lock(&self.0).execute("UPDATE chats SET title = ?2 WHERE id = ?1", params![id.0, title]).map(drop)
    }

    pub fn set_deleted(&self, id: ChatId, deleted: bool) -> Result<()> {
        lock(&self.0).execute("UPDATE chats SET deleted = ?2 WHERE id = ?1", params![id.0, deleted]).map(drop)
    }

    /// Erases one deleted chat for good, or all of them, from the log too.
    pub fn purge(&self, only: Option<ChatId>) -> Result<()> {
        let connection = lock(&self.0);
        match connection.execute("DELETE FROM chats WHERE deleted AND id = coalesce(?1, id)", [only.map(|id| id.0)])? {
            0 => Ok(()),
            _ => connection.pragma_update(None, "wal_checkpoint", "truncate"),
        }
    }
}

fn message(row: &Row<'_>) -> Result<Message> {
    let (id, parent) = (MessageId(row.get(0)?), message_id(row, 1)?);
    Ok(Message {
        id,
        parent,
        created: row.get(2)?,
        images: Vec::new(),
        text: row.get(3)?,
        reasoning: row.get(4)?,
        reply: from_json(row, 5)?,
    })
}

fn attachment(row: &Row<'_>) -> Result<Arc<Attachment>> {
    let damaged = |cause: lockstep::Error| rusqlite::Error::FromSqlConversionFailure(4, Type::Blob, cause.into());
    let image = lockstep::Image::new(row.get::<_, Vec<u8>>(4)?).map_err(damaged)?;
    Ok(Arc::new(Attachment {
        name: row.get(1)?,
        image,
        width: row.get::<_, u16>(2)?.max(1).into(),
        thumbnail: row.get(3)?,
    }))
}

fn message_id(row: &Row<'_>, column: usize) -> Result<Option<MessageId>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(MessageId))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<Option<T>> {
    let parsed = row.get::<_, Option<String>>(column)?.map(|json| serde_json::from_str(&json)).transpose();
    parsed.map_err(|cause| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into()))
}
