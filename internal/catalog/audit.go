package catalog

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/replica"
)

// The audit log keeps the latest entries of each shelf, so that a flood of one sort pushes out no other.
const (
	shelfOfChanges = iota
	shelfOfUsers
	shelfOfRefusals
	shelves
)

var shelfSizes = [shelves]int{shelfOfChanges: 10_000, shelfOfUsers: 5_000, shelfOfRefusals: 2_000}

type auditLog struct {
	shelves [shelves][]*catalogpb.AuditEntry // each ascending
	last    uint64
	// The checkpoint has entries up to saved, among them those that were dropped since.
	saved   uint64
	dropped []uint64
}

// AuditLog returns every entry that is kept, newest first. They must not be modified.
func (c *Catalog) AuditLog() []*catalogpb.AuditEntry {
	s := c.lookups()
	s.mu.RLock()
	all := slices.Concat(s.audit.shelves[:]...)
	s.mu.RUnlock()
	slices.SortFunc(all, func(a, b *catalogpb.AuditEntry) int { return cmp.Compare(b.Number, a.Number) })
	return all
}

func shelfOf(e *catalogpb.AuditEntry) int {
	switch {
	case e.Outcome == catalogpb.AuditEntry_DENIED || e.Outcome == catalogpb.AuditEntry_FAILED:
		return shelfOfRefusals
	case e.AboutUsers:
		return shelfOfUsers
	}
	return shelfOfChanges
}

func (l *auditLog) add(entries []*catalogpb.AuditEntry) {
	if len(entries) == 0 || slices.ContainsFunc(l.shelves[shelfOf(entries[0])], func(e *catalogpb.AuditEntry) bool { return e.Id == entries[0].Id }) {
		return
	}
	for _, e := range entries {
		l.last++
		e.Number = l.last
		at := shelfOf(e)
		shelf := l.shelves[at]
		shelf = append(shelf, e)
		if len(shelf) > shelfSizes[at] {
			if shelf[0].Number <= l.saved {
				l.dropped = append(l.dropped, shelf[0].Number)
			}
			shelf[0], shelf = nil, shelf[1:]
		}
		l.shelves[at] = shelf
	}
}

func auditKey(number uint64) []byte { return binary.BigEndian.AppendUint64([]byte{keyAudit}, number) }

func (l *auditLog) save(changes *replica.Changes) {
	for _, number := range l.dropped {
		changes.Delete(auditKey(number))
	}
	for _, shelf := range l.shelves {
		for i := len(shelf) - 1; i >= 0 && shelf[i].Number > l.saved; i-- {
			changes.Put(auditKey(shelf[i].Number), shelf[i])
		}
	}
	l.saved, l.dropped = l.last, nil
}

func (l *auditLog) restore(_ []byte, e *catalogpb.AuditEntry) error {
	l.shelves[shelfOf(e)] = append(l.shelves[shelfOf(e)], e)
	l.last, l.saved = e.Number, e.Number
	return nil
}
