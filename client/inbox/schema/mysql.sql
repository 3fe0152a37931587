CREATE TABLE IF NOT EXISTS plait_inbox (
  consumer_group VARBINARY(255) NOT NULL,
  key_hash       BINARY(32) NOT NULL,
  topic          VARBINARY(255) NOT NULL,
  seen_at        BIGINT NOT NULL DEFAULT (UNIX_TIMESTAMP()),
  PRIMARY KEY (consumer_group, key_hash),
  INDEX plait_inbox_age (consumer_group, topic, seen_at)
) ENGINE = InnoDB;
