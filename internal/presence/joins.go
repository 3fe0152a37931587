package presence

import "time"

// LastJoin is when the newest of a consumer group's processes joined it, or zero if it has none.
func (r *Registry) LastJoin(group string) (last time.Time) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, p := range r.gather(groupKey{Name: group}) {
		if since := time.Unix(0, p.Since); since.After(last) {
			last = since
		}
	}
	return last
}
