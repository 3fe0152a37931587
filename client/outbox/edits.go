package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

const maxErrorBytes = 1000

// edits are changes to rows that are made together with one to the state.
type edits struct {
	deleted []int64
	moved   []move
	failed  []failure // these are moved too
}

type move struct{ id, lane int64 }

type failure struct {
	id    int64
	topic string
	cause error
}

func (e *edits) move(id, lane int64) { e.moved = append(e.moved, move{id, lane}) }

func (e *edits) fail(id, lane int64, topic string, cause error) {
	e.move(id, lane)
	e.failed = append(e.failed, failure{id, topic, cause})
}

func (e *edits) count() int { return len(e.deleted) + len(e.moved) }

func (s *store) apply(ctx context.Context, tx *sql.Tx, e *edits) error {
	if _, err := s.deleteRows(ctx, tx, "1 = 1", e.deleted); err != nil {
		return err
	}
	for some := range slices.Chunk(e.moved, maxListed) {
		if err := s.moveRows(ctx, tx, some); err != nil {
			return err
		}
	}
	byError := map[string][]int64{}
	for _, f := range e.failed {
		text := asASCII(f.cause.Error())
		byError[text] = append(byError[text], f.id)
	}
	for text, ids := range byError {
		if _, err := s.changeRows(ctx, tx, "UPDATE "+s.byID+" SET error = ? WHERE", []any{text}, ids); err != nil {
			return err
		}
	}
	return nil
}

// moveRows takes one statement, even if each row goes to another lane.
func (s *store) moveRows(ctx context.Context, tx *sql.Tx, moves []move) error {
	ids, lanes := make([]int64, len(moves)), make([]int64, len(moves))
	for i, m := range moves {
		ids[i], lanes[i] = m.id, m.lane
	}
	var lane []byte
	var args []any
	if s.dialect == Postgres { // a text that stays the same is prepared once
		list, laneArgs := s.list(lanes)
		_, idArgs := s.list(ids)
		lane, args = fmt.Appendf(nil, "(SELECT %s)[array_position((SELECT %[1]s), id)]", list), slices.Concat(laneArgs, idArgs)
	} else {
		lane = []byte("CASE id")
		for _, m := range moves {
			lane = fmt.Appendf(lane, " WHEN %d THEN %d", m.id, m.lane)
		}
		lane = append(lane, " END"...)
	}
	_, err := s.changeRows(ctx, tx, fmt.Sprintf("UPDATE %s SET lane = %s WHERE", s.byID, lane), args, ids)
	return err
}

// asASCII makes an error's text fit a database of any encoding.
func asASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text[:min(len(text), maxErrorBytes)])
}
