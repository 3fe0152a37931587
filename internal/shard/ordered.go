package shard

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// An ordered command wraps another, so that it can be sent again when its outcome is
// unknown. It is applied at most once, and only right after the one before it.
//
//	 0  commandOrdered
//	 1  origin: one run of one node
//	 9  sequence, from 1
//	17  floor: the origin has had an answer for, or given up on, all before this
const orderedHeaderSize = 25

// The oldest origin is forgotten beyond this many: far more restarts than can happen
// while one command is on its way.
const maxOrigins = 1024

// OutOfTurn is the only item of a result when an ordered command was not
// applied because the one before it has not been, or its origin had given up on it.
const OutOfTurn = -2

// Ordered wraps a copy of a command. Its floor is set by SetFloor.
func Ordered(origin, sequence uint64, command Command) Command {
	var header [orderedHeaderSize]byte
	le.AppendUint64(le.AppendUint64(append(header[:0], commandOrdered), origin), sequence)
	return bytes.Join([][]byte{header[:], command}, nil) // which does not clear the memory first
}

// SetFloor updates an ordered command before it is sent.
func (c Command) SetFloor(floor uint64) { le.PutUint64(c[17:], floor) }

// IsBulk reports whether a command carries messages.
func (c Command) IsBulk() bool {
	kind := c[0]
	if kind == commandOrdered && len(c) > orderedHeaderSize {
		kind = c[orderedHeaderSize]
	}
	return kind == commandAppend || kind == commandStamped
}

func (s *state) applyOrdered(command []byte, position uint32) error {
	if len(command) <= orderedHeaderSize {
		return errMalformedCommand
	}
	origin, sequence, floor := s.useOrigin(le.Uint64(command[1:])), le.Uint64(command[9:]), le.Uint64(command[17:])
	origin.LastSequence = max(origin.LastSequence+1, floor) - 1
	for len(origin.Outcomes) > 0 && origin.Outcomes[0].Sequence < floor {
		origin.Outcomes[0], origin.Outcomes = nil, origin.Outcomes[1:]
	}
	if sequence == origin.LastSequence+1 {
		err := s.applyPlain(command[orderedHeaderSize:], position+orderedHeaderSize)
		origin.LastSequence = sequence
		origin.Outcomes = append(origin.Outcomes, &shardpb.Origin_Outcome{Sequence: sequence, Result: slices.Clone(s.result)})
		return err
	}
	at, found := slices.BinarySearchFunc(origin.Outcomes, sequence, func(o *shardpb.Origin_Outcome, wanted uint64) int {
		return cmp.Compare(o.Sequence, wanted)
	})
	if found {
		s.result = append(s.result, origin.Outcomes[at].Result...)
	} else {
		s.result = append(s.result, OutOfTurn)
	}
	return nil
}

// useOrigin moves an origin to the end of the list, where the busy ones gather.
func (s *state) useOrigin(id uint64) *shardpb.Origin {
	for at, origin := range slices.Backward(s.origins) {
		if origin.Id == id {
			s.origins = append(slices.Delete(s.origins, at, at+1), origin)
			return origin
		}
	}
	s.origins = append(s.origins[max(len(s.origins)+1-maxOrigins, 0):], &shardpb.Origin{Id: id})
	return s.origins[len(s.origins)-1]
}

func cloneOrigins(origins []*shardpb.Origin) []*shardpb.Origin {
	clones := make([]*shardpb.Origin, len(origins))
	for i, origin := range origins {
		clones[i] = proto.CloneOf(origin)
	}
	return clones
}
