package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

const (
	// maxValueNameBytes leaves room for the name of any topic.
	maxValueNameBytes = 512
	maxValueBytes     = 16 << 10
)

// Value returns a text that a client has stored under a key of a namespace.
func (s *Session) Value(namespace, key string) (text string, found bool) {
	if s.May(auth.Read, auth.Cluster) != nil {
		return "", false
	}
	return s.b.catalog.Value(namespace, key)
}

// Values returns a namespace's texts by key.
func (s *Session) Values(namespace string) map[string]string {
	if s.May(auth.Read, auth.Cluster) != nil {
		return nil
	}
	return s.b.catalog.Values(namespace)
}

// PutValue stores a text on every node. No node acts on it.
func (s *Session) PutValue(ctx context.Context, namespace, key, text string) error {
	if err := s.mayChange("value set", auth.Manage, auth.Cluster); err != nil {
		return err
	}
	for _, name := range []string{namespace, key} {
		if name == "" || len(name) > maxValueNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Errorf("%w namespace or key %.100q: use 1 to %d bytes of text without control characters", ErrInvalid, name, maxValueNameBytes)
		}
	}
	if len(text) > maxValueBytes || !utf8.ValidString(text) {
		return fmt.Errorf("%w value of %d bytes: give up to %d bytes of text", ErrInvalid, len(text), maxValueBytes)
	}
	return s.setValue(ctx, &catalogpb.Value{Namespace: namespace, Key: key, Text: &text}, "value set")
}

// DeleteValue succeeds also if there is none.
func (s *Session) DeleteValue(ctx context.Context, namespace, key string) error {
	if err := s.mayChange("value deleted", auth.Manage, auth.Cluster); err != nil {
		return err
	}
	return s.setValue(ctx, &catalogpb.Value{Namespace: namespace, Key: key}, "value deleted")
}

// setValue writes nothing if nothing would change, as tools repeat a change on every node.
func (s *Session) setValue(ctx context.Context, value *catalogpb.Value, what string) error {
	if err := s.Sync(ctx); err != nil {
		return err
	}
	if old, found := s.Value(value.Namespace, value.Key); found == (value.Text != nil) && old == value.GetText() {
		return nil
	}
	err := s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_SetValue{SetValue: value}})
	if errors.Is(err, catalog.ErrTooManyValues) {
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return s.Audited(err, what, "namespace", value.Namespace, "key", value.Key)
}
