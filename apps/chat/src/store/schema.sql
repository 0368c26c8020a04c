CREATE TABLE chats (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    title TEXT NOT NULL,
    settings TEXT NOT NULL, -- JSON
    leaf INTEGER, -- The last message of the branch that is shown
    context_from INTEGER,
    deleted INTEGER NOT NULL DEFAULT 0 -- It can still be brought back
) STRICT;

CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    chat INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
    parent INTEGER,
    created INTEGER NOT NULL DEFAULT (unixepoch()),
    text TEXT NOT NULL,
    reasoning TEXT NOT NULL DEFAULT '',
    reply TEXT -- JSON, or null for the user's
) STRICT;

CREATE INDEX messages_by_chat ON messages (chat, id);

CREATE TABLE preferences (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    json TEXT NOT NULL
) STRICT;
