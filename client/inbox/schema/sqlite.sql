CREATE TABLE IF NOT EXISTS plait_inbox (
  consumer_group TEXT NOT NULL,
  key_hash       BLOB NOT NULL,
  topic          TEXT NOT NULL,
  seen_at        INTEGER NOT NULL DEFAULT (CAST(strftime('%s', 'now') AS INTEGER)),
  PRIMARY KEY (consumer_group, key_hash)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS plait_inbox_age ON plait_inbox (consumer_group, topic, seen_at);
