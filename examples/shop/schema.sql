CREATE TABLE IF NOT EXISTS stock    (item TEXT PRIMARY KEY, price INTEGER, opening INTEGER, remaining INTEGER);
CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, balance INTEGER DEFAULT 0);
-- state is placed, and then paid or closed.
CREATE TABLE IF NOT EXISTS orders   (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, price INTEGER, state TEXT);
-- The payment provider's own record, which the books must match.
CREATE TABLE IF NOT EXISTS charges  (order_id INTEGER PRIMARY KEY);
-- What the Kafka client has read.
CREATE TABLE IF NOT EXISTS stream   (queue INTEGER, position INTEGER, order_id INTEGER, state TEXT, PRIMARY KEY (queue, position));
-- The AMQP worker's guard against repeats, and its effect.
CREATE TABLE IF NOT EXISTS notified (order_id INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS notices  (order_id INTEGER, state TEXT);

INSERT OR IGNORE INTO stock VALUES ('tea', 450, 1000000, 1000000), ('cup', 1200, 1000000, 1000000);
INSERT OR IGNORE INTO accounts (name) VALUES ('ada'), ('bob'), ('cyd'), ('sales'), ('refunds');
