CREATE TABLE IF NOT EXISTS plait_outbox (
  id          BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  topic       VARCHAR(255) NOT NULL,
  message_key LONGTEXT,
  body        LONGBLOB,
  binary_body LONGBLOB,
  tag         LONGTEXT,
  headers     LONGTEXT,
  deliver_at  TIMESTAMP(3) NULL DEFAULT NULL,
  -- The rest is for the relay and the Go SDK.
  created_at  TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
  error       TEXT,
  lane        BIGINT NOT NULL DEFAULT 0,
  extras      LONGTEXT,
  CONSTRAINT plait_outbox_has_one_body CHECK (body IS NULL OR binary_body IS NULL),
  INDEX plait_outbox_lane (lane, id)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
CREATE TABLE IF NOT EXISTS plait_outbox_state (
  id      INT PRIMARY KEY CHECK (id = 1),
  source  BIGINT NOT NULL,
  number  BIGINT NOT NULL,
  version BIGINT NOT NULL,
  claims  LONGTEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
