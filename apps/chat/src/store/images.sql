CREATE TABLE images (
    id INTEGER PRIMARY KEY,
    message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    name TEXT NOT NULL,
    width INTEGER NOT NULL, -- Of the thumbnail
    thumbnail BLOB NOT NULL, -- Red, green and blue, row by row
    file BLOB NOT NULL
) STRICT;

CREATE INDEX images_by_message ON images (message, id);
