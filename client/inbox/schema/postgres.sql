CREATE TABLE IF NOT EXISTS plait_inbox (
  consumer_group TEXT NOT NULL,
  key_hash       BYTEA NOT NULL,
  topic          TEXT NOT NULL,
  seen_at        BIGINT NOT NULL DEFAULT floor(extract(epoch FROM now())),
  PRIMARY KEY (consumer_group, key_hash)
);
CREATE INDEX IF NOT EXISTS plait_inbox_age ON plait_inbox (consumer_group, topic, seen_at);
