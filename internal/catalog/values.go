package catalog

import (
	"strings"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/replica"
)

// Limits on all values together. The bytes count namespaces and keys too.
const (
	MaxValues      = 10_000
	MaxValuesBytes = 2 << 20
)

// ErrTooManyValues refuses one that does not fit.
const ErrTooManyValues Refusal = "the limit of 10,000 key-value settings or 2 MiB is reached; delete some"

// valueName has no zero byte in its namespace, so one can join its parts in a checkpoint.
type valueName struct{ namespace, key string }

func (n valueName) bytesWith(text string) int { return len(n.namespace) + len(n.key) + len(text) }

// values are texts that clients keep by name. No node acts on them.
type values struct {
	texts   map[valueName]string
	bytes   int
	changed map[valueName]struct{} // since the last seal
}

// Value returns the text under a key of a namespace.
func (c *Catalog) Value(namespace, key string) (text string, found bool) {
	s := c.lookups()
	s.mu.RLock()
	defer s.mu.RUnlock()
	text, found = s.values.texts[valueName{namespace, key}]
	return text, found
}

// Values returns a copy of a namespace's texts, by key.
func (c *Catalog) Values(namespace string) map[string]string {
	s, texts := c.lookups(), map[string]string{}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for name, text := range s.values.texts {
		if name.namespace == namespace {
			texts[name.key] = text
		}
	}
	return texts
}

func (v *values) init() {
	*v = values{texts: map[valueName]string{}, changed: map[valueName]struct{}{}}
}

func (v *values) set(command *catalogpb.Value) Refusal {
	name, bytes := valueName{command.Namespace, command.Key}, v.bytes
	old, existed := v.texts[name]
	if existed {
		bytes -= name.bytesWith(old)
	}
	if command.Text == nil {
		delete(v.texts, name)
	} else if bytes += name.bytesWith(*command.Text); bytes > MaxValuesBytes || !existed && len(v.texts) >= MaxValues {
		return ErrTooManyValues
	} else {
		v.texts[name] = *command.Text
	}
	v.bytes, v.changed[name] = bytes, struct{}{}
	return ""
}

func (v *values) save(changes *replica.Changes) {
	for name := range v.changed {
		at := key(keyValue, name.namespace+"\x00"+name.key)
		if text, found := v.texts[name]; found {
			changes.Put(at, &catalogpb.Value{Text: &text})
		} else {
			changes.Delete(at)
		}
	}
	clear(v.changed)
}

func (v *values) restore(at []byte, saved *catalogpb.Value) error {
	var name valueName
	name.namespace, name.key, _ = strings.Cut(string(at[1:]), "\x00")
	v.texts[name] = saved.GetText()
	v.bytes += name.bytesWith(saved.GetText())
	return nil
}
