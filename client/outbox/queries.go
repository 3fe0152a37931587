package outbox

import (
	"database/sql"
	"fmt"
	"strconv"
	"strings"
)

// syntax is all in which the databases differ. A %s is a column or a list of numbers.
type syntax struct {
	isolation sql.IsolationLevel
	// begin, if any, starts each transaction. Its %t says whether the commit must be durable.
	begin string

	// byLane and byID name the table so that it is read by that index.
	byLane, byID string
	// inLane selects a lane in order. PostgreSQL may walk all lanes by id for an equality, and MariaDB sorts a range.
	inLane string
	// deleteListed, if any, deletes by a list of ids, where a condition on them could scan the table.
	deleteListed string
	// vacuum, if any, removes what deleted rows leave behind.
	vacuum      string
	insertState string

	length, bytes, seconds, now string
	deliverAt                   string
	// firstInLanes gives each lane and its lowest id, in a time that does not grow with the lane.
	firstInLanes string
}

const stateColumns = "plait_outbox_state (id, source, number, version, claims) VALUES (1, ?, 0, -1, '[]')"

var syntaxes = map[Dialect]*syntax{
	Postgres: {
		isolation: sql.LevelReadCommitted,
		// The table is empty one moment and huge the next, so its statistics must not choose the plan.
		// The timeout frees the state's row from a relay that hangs.
		begin: `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('enable_sort', 'off', true),
			set_config('jit', 'off', true), set_config('idle_in_transaction_session_timeout', '5s', true),
			set_config('synchronous_commit', CASE WHEN NOT %t THEN 'off' ELSE replace(current_setting('synchronous_commit'), 'off', 'on') END, true)`,
		byLane: "plait_outbox", byID: "plait_outbox",
		inLane:      "lane BETWEEN %[1]s AND %[1]s ORDER BY lane, id",
		vacuum:      "VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) plait_outbox",
		insertState: "INSERT INTO " + stateColumns + " ON CONFLICT DO NOTHING",
		length:      "octet_length(%s)::bigint", seconds: "extract(epoch FROM %s)", now: "now()",
		// SQL_ASCII stores any bytes, and one value that is not UTF-8 would fail the whole query.
		bytes:        "convert_to(%s, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END)::name)",
		deliverAt:    "extract(epoch FROM deliver_at)::text",
		firstInLanes: "SELECT l, (SELECT id FROM plait_outbox WHERE lane BETWEEN l AND l ORDER BY lane, id LIMIT 1) FROM unnest(%s) l",
	},
	MySQL: {
		// A scan would wait for the locks of rows that are not committed yet.
		byLane: "plait_outbox FORCE INDEX (plait_outbox_lane)", byID: "plait_outbox FORCE INDEX (PRIMARY)",
		inLane:       "lane = %s ORDER BY id",
		deleteListed: "DELETE plait_outbox FROM JSON_TABLE(?, '$[*]' COLUMNS (n BIGINT PATH '$')) ids STRAIGHT_JOIN plait_outbox FORCE INDEX (PRIMARY) ON id = n",
		insertState:  "INSERT IGNORE INTO " + stateColumns,
		length:       "LENGTH(%s)", bytes: "%s", seconds: "UNIX_TIMESTAMP(%s)", now: "NOW(3)",
		deliverAt:    "CAST(UNIX_TIMESTAMP(deliver_at) AS CHAR)",
		firstInLanes: "SELECT l, (SELECT id FROM plait_outbox FORCE INDEX (plait_outbox_lane) WHERE lane = l ORDER BY id LIMIT 1) FROM JSON_TABLE(%s, '$[*]' COLUMNS (l BIGINT PATH '$')) lanes",
	},
	SQLite: {
		byLane: "plait_outbox INDEXED BY plait_outbox_lane", byID: "plait_outbox",
		inLane:      "lane = %s ORDER BY id",
		insertState: "INSERT OR IGNORE INTO " + stateColumns,
		length:      "octet_length(%s)", bytes: "%s", seconds: "(julianday(%s) - 2440587.5) * 86400", now: "'now'",
		deliverAt:    "substr(deliver_at, 1, 100)",
		firstInLanes: "SELECT l.value, (SELECT MIN(o.id) FROM plait_outbox o WHERE o.lane = l.value) FROM json_each(%s) l",
	},
}

// selectRows leaves out all that is large from a row of more than limit bytes.
func (s *syntax) selectRows(limit int) string {
	length := func(column string) string { return "COALESCE(" + fmt.Sprintf(s.length, column) + ", 0)" }
	bytes := func(column string) string { return fmt.Sprintf(s.bytes, column) }
	var lengths []string
	for _, column := range []string{"message_key", "body", "binary_body", "tag", "headers", "extras"} {
		lengths = append(lengths, length(column))
	}
	size := strings.Join(lengths, " + ")
	ifSmall := func(size, value string) string {
		return fmt.Sprintf("CASE WHEN %s <= %d THEN %s END", size, limit, value)
	}
	return "SELECT " + strings.Join([]string{
		"id", size, "error IS NOT NULL", s.start("topic"), ifSmall(length("message_key"), bytes("message_key")),
		ifSmall(size, bytes("tag")), ifSmall(size, bytes("headers")), s.deliverAt, ifSmall(size, bytes("extras")),
		ifSmall(size, "COALESCE(binary_body, "+bytes("body")+")"),
	}, ", ")
}

// start selects one character more of a column than a topic may have, and never NULL.
func (s *syntax) start(column string) string {
	return "COALESCE(" + fmt.Sprintf(s.bytes, fmt.Sprintf("substr(%s, 1, %d)", column, maxTopicBytes+1)) + ", '')"
}

func joinNumbers(numbers []int64) string {
	var text []byte
	for i, n := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return string(text)
}
