PRAGMA application_id = 0x4c6b4368;
PRAGMA user_version = 1;
CREATE TABLE chats (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    title TEXT NOT NULL,
    settings TEXT NOT NULL,
    leaf INTEGER,
    context_from INTEGER,
    deleted INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    chat INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
    parent INTEGER,
    created INTEGER NOT NULL DEFAULT (unixepoch()),
    text TEXT NOT NULL,
    reasoning TEXT NOT NULL DEFAULT '',
    reply TEXT
) STRICT;
CREATE INDEX messages_by_chat ON messages (chat, id);
CREATE TABLE preferences (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    json TEXT NOT NULL
) STRICT;
INSERT INTO chats VALUES (1, 'Sums / 東京', '{"system":"Be exact","temperature":0.5}', 2, NULL, 0);
INSERT INTO messages VALUES
    (1, 1, NULL, 1798200000, '1 + 1?', '', NULL),
    (2, 1, 1, 1798200001, 'Two', 'Add' || char(10) || 'them', '{"model":"owner/model","device":"CPU","version":"0.1.0","settings":{"system":"Be exact","temperature":0.5,"top_p":0.9,"top_k":0,"min_p":0.0,"repetition_penalty":1.0,"max_tokens":null,"seed":7,"thinking":null},"left_out":0,"prompt_tokens":20,"tokens":5,"first_token_seconds":0.1,"tokens_per_second":50.0,"ending":"complete"}'),
    (3, 1, 1, 1798200002, 'Thr', '', '{"model":"owner/model","ending":{"failed":"unplugged"}}');
INSERT INTO preferences VALUES (1, '{"model":null,"device":"cpu","theme":"dark","zoom":1.0,"share":false,"port":8123,"use_remote":false,"remote":{"url":"","model":"","key":"","remember_key":false}}');
