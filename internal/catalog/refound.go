package catalog

import (
	"bytes"
	"cmp"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// Refound returns the edit of a checkpoint's keys that puts every group on one new node.
// The node fills in its address when it starts.
func Refound(node, oldCluster uint64, liftLimits bool) func(key, value []byte) ([]byte, error) {
	return func(k, value []byte) ([]byte, error) {
		if liftLimits && k[0] == keyTopic {
			return withoutLimits(value)
		} else if !bytes.Equal(k, key(keyCatalog, "")) {
			return value, nil
		}
		var saved catalogpb.CatalogState
		if err := proto.Unmarshal(value, &saved); err != nil {
			return nil, err
		}
		old, alone := saved.GetLayout(), []uint64{node}
		saved.Layout = &catalogpb.Layout{
			Revision: old.GetRevision() + 1, Version: old.GetVersion(), LastNodeNumber: old.GetLastNodeNumber(),
			Nodes: []*catalogpb.Node{{Id: node, SupportedVersion: old.GetVersion()}}, Catalog: &catalogpb.Placement{Voters: alone},
			FirstClusterId: cmp.Or(old.GetFirstClusterId(), oldCluster),
		}
		for range old.GetShards() {
			saved.Layout.Shards = append(saved.Layout.Shards, &catalogpb.Placement{Voters: alone, Leader: node})
		}
		numberNodes(saved.Layout)
		return proto.MarshalOptions{Deterministic: true}.Marshal(&saved)
	}
}

func withoutLimits(topic []byte) ([]byte, error) {
	var saved catalogpb.TopicState
	if err := proto.Unmarshal(topic, &saved); err != nil {
		return nil, err
	}
	attributes := saved.GetSettings().GetAttributes()
	for _, limit := range []string{RetentionMsAttribute, RetentionBytesAttribute} {
		if _, set := attributes[limit]; set {
			attributes[limit] = strconv.Itoa(Unlimited)
		}
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(&saved)
}
