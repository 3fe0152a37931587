package packed

import (
	"bytes"
	"testing"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func FuzzWhatIsPackedComesBack(f *testing.F) {
	f.Add([]byte("key"), []byte("body"), int64(1<<40))
	f.Add([]byte{}, []byte{}, int64(0))
	f.Fuzz(func(t *testing.T, key, body []byte, offset int64) {
		var all pb.PackedMessages
		Append(&all, &Head[[]byte]{}, nil)
		Append(&all, &Head[[]byte]{Queue: 3, Offset: offset, Back: 1, Key: key, HeaderCount: 1}, append([]byte{}, body...))
		AppendHeader(&all, key, body)

		r, count := NewReader(&all)
		var h Head[string]
		if headers, first := r.Next(&h); count != 2 || headers != nil || first != nil {
			t.Fatalf("the first of %d has %v and %q", count, headers, first)
		}
		headers, second := r.Next(&h)
		want := Head[string]{Queue: 3, Offset: offset, Back: 1, Key: string(key), HeaderCount: 1}
		if h != want || second == nil || !bytes.Equal(second, body) || headers[string(key)] != string(body) || r.Err() != nil {
			t.Fatalf("got %+v, %q, %q and %v", h, headers, second, r.Err())
		}

		for cut := range min(len(all.Heads), 100) {
			r, count = NewReader(&pb.PackedMessages{Count: 2, Heads: all.Heads[:cut], Bodies: all.Bodies})
			for range count {
				r.Next(&h)
			}
			if r.Err() == nil {
				t.Fatalf("%d bytes of heads were taken for all", cut)
			}
		}
	})
}
