CREATE TABLE IF NOT EXISTS plait_outbox (
  id          INTEGER PRIMARY KEY AUTOINCREMENT,
  topic       TEXT NOT NULL,
  message_key TEXT,
  body        BLOB,
  binary_body BLOB,
  tag         TEXT,
  headers     TEXT,
  deliver_at  TEXT,
  -- The rest is for the relay and the Go SDK.
  created_at  TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
  error       TEXT,
  lane        INTEGER NOT NULL DEFAULT 0,
  extras      TEXT,
  CONSTRAINT plait_outbox_has_one_body CHECK (body IS NULL OR binary_body IS NULL)
);
CREATE INDEX IF NOT EXISTS plait_outbox_lane ON plait_outbox (lane, id);
CREATE TABLE IF NOT EXISTS plait_outbox_state (
  id      INTEGER PRIMARY KEY CHECK (id = 1),
  source  INTEGER NOT NULL,
  number  INTEGER NOT NULL,
  version INTEGER NOT NULL,
  claims  TEXT NOT NULL
);
