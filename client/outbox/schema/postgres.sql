CREATE TABLE IF NOT EXISTS plait_outbox (
  id          BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  topic       VARCHAR(255) NOT NULL,
  message_key TEXT,
  body        TEXT,
  binary_body BYTEA,
  tag         TEXT,
  headers     TEXT,
  deliver_at  TIMESTAMPTZ,
  -- The rest is for the relay and the Go SDK.
  created_at  TIMESTAMPTZ NOT NULL DEFAULT now(),
  error       TEXT,
  lane        BIGINT NOT NULL DEFAULT 0,
  extras      TEXT,
  CONSTRAINT plait_outbox_has_one_body CHECK (body IS NULL OR binary_body IS NULL),
  CONSTRAINT plait_outbox_bytes_belong_in_binary_body CHECK (body !~ '^[\\]x[0-9a-f]*$')
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
-- The condition keeps a search by id from scanning this index.
CREATE INDEX IF NOT EXISTS plait_outbox_lane ON plait_outbox (lane, id) WHERE lane IS NOT NULL;
CREATE TABLE IF NOT EXISTS plait_outbox_state (
  id      INT PRIMARY KEY CHECK (id = 1),
  source  BIGINT NOT NULL,
  number  BIGINT NOT NULL,
  version BIGINT NOT NULL,
  claims  TEXT NOT NULL
);
