package broker

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/plaitmq/plaitmq/internal/catalog"
)

const (
	maxTopicName = 249
	maxGroupName = 255

	maxAttributeBytes = 16 << 10
	maxOwnerBytes     = 1024
)

// A group's own topics are named after it, so their names may be whatever its is.
var groupTopicPrefixes = []string{catalog.RetryPrefix, catalog.DeadLetterPrefix}

func isGroupTopic(name string) bool {
	return slices.ContainsFunc(groupTopicPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func checkTopicName(name string) error {
	for _, prefix := range groupTopicPrefixes {
		if group, ok := strings.CutPrefix(name, prefix); ok && checkGroupName(group) == nil {
			return nil
		}
	}
	stranger := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("%_-|.", c)
	}
	if name == "" || len(name) > maxTopicName || strings.ContainsFunc(name, stranger) {
		return fmt.Errorf("%w topic name %.300q: use 1 to %d letters, digits and %% _ - | . characters", ErrInvalid, name, maxTopicName)
	}
	return nil
}

// checkGroupName allows more than RocketMQ's clients do, because Kafka's take any text.
func checkGroupName(name string) error {
	if name == "" || len(name) > maxGroupName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w group name %.300q: use 1 to %d bytes of text without control characters", ErrInvalid, name, maxGroupName)
	}
	return nil
}

func checkAttributes(attributes map[string]string) error {
	total := 0
	for name, value := range attributes {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return fmt.Errorf("%w attribute %.100q: it is not UTF-8 text", ErrInvalid, name)
		}
		total += len(name) + len(value) + 1
	}
	if total > maxAttributeBytes {
		return fmt.Errorf("%w attributes: %d bytes, limit %d", ErrInvalid, total, maxAttributeBytes)
	}
	return nil
}
