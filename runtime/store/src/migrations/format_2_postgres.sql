-- Identifies the last transaction of a daemon that has the store to itself.
ALTER TABLE store ADD COLUMN commit_id bigint NOT NULL DEFAULT 0;

ALTER TABLE file_chunks ALTER bytes SET STORAGE EXTERNAL;
