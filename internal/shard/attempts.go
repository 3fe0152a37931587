package shard

import (
	"maps"
	"slices"
)

// attemptsPerPage weighs the speed of neighbours against the memory of messages that are far apart.
const attemptsPerPage = 16

// attempts is a map from offsets that keeps neighbours together, as they are lent and settled together.
// The zero attempt stands for none.
type attempts struct {
	pages map[int64]*attemptPage
	count int
}

type attemptPage struct {
	of    [attemptsPerPage]attempt
	count int
}

func (t *attempts) get(offset int64) attempt {
	if offset >= 0 {
		if page := t.pages[offset/attemptsPerPage]; page != nil {
			return page.of[offset%attemptsPerPage]
		}
	}
	return attempt{}
}

func (t *attempts) set(offset int64, a attempt) (was attempt) {
	page, none := t.pages[offset/attemptsPerPage], a == attempt{}
	if page == nil {
		if none {
			return was
		} else if t.pages == nil {
			t.pages = map[int64]*attemptPage{}
		}
		page = new(attemptPage)
		t.pages[offset/attemptsPerPage] = page
	}
	was, page.of[offset%attemptsPerPage] = page.of[offset%attemptsPerPage], a
	if was != (attempt{}) {
		page.count, t.count = page.count-1, t.count-1
	}
	if !none {
		page.count, t.count = page.count+1, t.count+1
	} else if page.count == 0 {
		delete(t.pages, offset/attemptsPerPage)
	}
	return was
}

// all yields them in ascending order. They may be changed meanwhile.
func (t *attempts) all(yield func(int64, attempt) bool) {
	for _, number := range slices.Sorted(maps.Keys(t.pages)) {
		page := t.pages[number]
		for i := 0; page != nil && i < attemptsPerPage; i++ {
			if a := page.of[i]; a != (attempt{}) && !yield(number*attemptsPerPage+int64(i), a) {
				return
			}
		}
	}
}
