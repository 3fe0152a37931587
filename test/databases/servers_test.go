//go:build databases

package databases

import "github.com/plaitmq/plaitmq/client/outbox"

func init() { dialects = append(dialects, outbox.Postgres, outbox.MySQL) }
