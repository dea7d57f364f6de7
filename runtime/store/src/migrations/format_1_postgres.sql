CREATE TABLE store (format bigint NOT NULL, starts bigint NOT NULL);
INSERT INTO store VALUES (1, 0);

CREATE TABLE groups (system bigint PRIMARY KEY, turn bigint NOT NULL, tip bytea NOT NULL);

-- These rows are deleted soon after they are written, so compression would cost more than it saves.
ALTER TABLE log ALTER bytes SET STORAGE EXTERNAL;
ALTER TABLE parts ALTER bytes SET STORAGE EXTERNAL;
ALTER TABLE batches ALTER bytes SET STORAGE EXTERNAL;
