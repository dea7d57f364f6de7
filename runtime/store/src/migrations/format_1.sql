-- `head` is the last checkpoint, apart from the states of cells, and says what `parts` must hold.
CREATE TABLE systems (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, head BLOB);

-- An entry that is too long for one row continues in the next.
CREATE TABLE parts (
    id INTEGER PRIMARY KEY, system INTEGER NOT NULL, cell TEXT NOT NULL, part INTEGER NOT NULL,
    size INTEGER NOT NULL, checksum INTEGER NOT NULL, continues INTEGER NOT NULL, bytes BLOB NOT NULL
);
CREATE INDEX parts_in_order ON parts (system, cell, part, id);

-- The id is that of the system and then the entry's number, so that an entry costs no index.
CREATE TABLE log (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL);

CREATE TABLE receipts (
    system INTEGER NOT NULL, key TEXT NOT NULL, request BLOB NOT NULL, at INTEGER NOT NULL, answer BLOB NOT NULL,
    PRIMARY KEY (system, key)
) WITHOUT ROWID;
CREATE INDEX receipts_by_age ON receipts (at);

-- Rows that are unsent, rejected, released or discarded.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, system INTEGER NOT NULL, pile TEXT NOT NULL, cell TEXT NOT NULL,
    number INTEGER NOT NULL, rows INTEGER NOT NULL, size INTEGER NOT NULL, bytes BLOB NOT NULL
);
CREATE INDEX batches_in_order ON batches (system, pile, cell, number, id);

CREATE TABLE sinks (system INTEGER NOT NULL, cell TEXT NOT NULL, position BLOB NOT NULL, PRIMARY KEY (system, cell)) WITHOUT ROWID;

CREATE TABLE releases (
    system INTEGER NOT NULL, cell TEXT NOT NULL, number INTEGER NOT NULL, at INTEGER NOT NULL, expires INTEGER NOT NULL,
    released INTEGER NOT NULL, reset INTEGER NOT NULL, has_discards INTEGER NOT NULL, rows INTEGER NOT NULL,
    PRIMARY KEY (system, cell, number)
) WITHOUT ROWID;
CREATE INDEX releases_by_age ON releases (expires);
