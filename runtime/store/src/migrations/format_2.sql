-- The idempotency key of a request that resets state is permanent. Format 1 did not record which commands reset, so all
-- command keys become permanent. Only commands have an answer.
ALTER TABLE receipts ADD COLUMN is_permanent INTEGER NOT NULL DEFAULT 0;
UPDATE receipts SET is_permanent = 1 WHERE length(answer) > 0;
DROP INDEX receipts_by_age;
CREATE INDEX receipts_by_age ON receipts (system, at) WHERE is_permanent = 0;

-- Each system expires its own rows, by its active time.
DROP INDEX releases_by_age;
CREATE INDEX releases_by_age ON releases (system, expires);

-- The condition of a release or reset by key, or null.
ALTER TABLE releases ADD COLUMN key_condition TEXT;

-- The rows of an evicted release were deleted before it expired.
ALTER TABLE releases ADD COLUMN is_evicted INTEGER NOT NULL DEFAULT 0;

-- The cell's `group_by` fields at the time, each followed by a line feed. Format 1 has null.
ALTER TABLE releases ADD COLUMN key_fields TEXT;

-- The files that the last checkpoint of each cell refers to.
CREATE TABLE state_files (
    system INTEGER NOT NULL, name TEXT NOT NULL, cell TEXT NOT NULL, size INTEGER NOT NULL, PRIMARY KEY (system, name)
) WITHOUT ROWID;

-- The contents of those files. In SQLite, only a backup has rows here.
CREATE TABLE file_chunks (
    system INTEGER NOT NULL, name TEXT NOT NULL, number INTEGER NOT NULL, bytes BLOB NOT NULL,
    PRIMARY KEY (system, name, number)
);

-- The batches that no reader sees: those of a checkpoint that is not committed yet, and deleted ones.
CREATE TABLE hidden_batches (batch INTEGER PRIMARY KEY, system INTEGER NOT NULL, is_deleted INTEGER NOT NULL);

-- Scoped read tokens. `hash` is the SHA-256 of the secret, and `key_fields` describes the cell's key at creation.
CREATE TABLE tokens (
    hash TEXT PRIMARY KEY, id TEXT NOT NULL UNIQUE, system TEXT NOT NULL, cell TEXT NOT NULL, key_condition TEXT NOT NULL,
    key_fields TEXT NOT NULL, created INTEGER NOT NULL, expires INTEGER NOT NULL
);
CREATE INDEX tokens_by_age ON tokens (expires);
