package kafka

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// api is a kind of request and the versions of it that work. Old minimums matter:
// librdkafka turns a feature on only if the version that brought it is in range.
type api struct {
	key          kmsg.Key
	min, max     int16
	flexibleFrom int16
	serve        func(*conn) error
}

func servedAPIs() []api {
	return []api{
		newAPI(kmsg.Produce, 0, 13, (*conn).produce), // below 3, only to refuse it
		newAPI(kmsg.Fetch, 4, 18, (*conn).fetch),
		answers(0, 11, (*conn).listOffsets),
		answers(0, 13, (*conn).metadata),
		answers(0, 4, (*conn).apiVersions),
		answers(0, 5, (*conn).initProducerID),
		answers(0, 4, (*conn).offsetForLeaderEpoch),

		answers(0, 7, (*conn).createTopics),
		answers(0, 6, (*conn).deleteTopics),
		answers(0, 2, (*conn).deleteRecords),
		answers(0, 3, (*conn).createPartitions),
		answers(0, 4, (*conn).describeConfigs),
		answers(0, 2, (*conn).alterConfigs),
		answers(0, 1, (*conn).incrementalAlterConfigs),
		answers(0, 1, (*conn).listConfigResources),
		answers(0, 2, (*conn).describeCluster),
		answers(0, 2, (*conn).describeQuorum),
		answers(0, 1, (*conn).describeClientQuotas),
		answers(0, 1, (*conn).alterClientQuotas),
		answers(0, 4, (*conn).describeLogDirs),
		answers(0, 0, (*conn).listPartitionReassignments),
		answers(0, 3, (*conn).describeACLs),
		answers(0, 3, (*conn).createACLs),
		answers(0, 3, (*conn).deleteACLs),
		answers(0, 0, (*conn).describeUserSCRAMCredentials),
		answers(0, 0, (*conn).alterUserSCRAMCredentials),
		answers(0, 1, (*conn).saslHandshake),
		newAPI(kmsg.SASLAuthenticate, 0, 2, (*conn).saslAuthenticate),

		answers(0, 6, (*conn).findCoordinator),
		waitsAndAnswers(0, 9, (*conn).joinGroup),
		waitsAndAnswers(0, 5, (*conn).syncGroup),
		answers(0, 4, (*conn).heartbeat),
		answers(0, 5, (*conn).leaveGroup),
		answers(0, 1, (*conn).consumerGroupHeartbeat),
		answers(0, 10, (*conn).offsetCommit),
		answers(0, 10, (*conn).offsetFetch),
		answers(0, 0, (*conn).offsetDelete),
		answers(0, 6, (*conn).describeGroups),
		answers(0, 1, (*conn).consumerGroupDescribe),
		answers(0, 5, (*conn).listGroups),
		answers(0, 2, (*conn).deleteGroups),

		answers(1, 1, (*conn).shareGroupHeartbeat), // version 0 of these was a preview, which Kafka has dropped too
		answers(1, 1, (*conn).shareGroupDescribe),
		newAPI(kmsg.ShareFetch, 1, 2, (*conn).shareFetch),
		answers(1, 2, (*conn).shareAcknowledge),
		answers(0, 1, (*conn).describeShareGroupOffsets),
		answers(0, 0, (*conn).alterShareGroupOffsets),
		answers(0, 0, (*conn).deleteShareGroupOffsets),

		answers(0, 3, (*conn).addPartitionsToTxn), // later ones are between Kafka's own brokers
		answers(0, 4, (*conn).addOffsetsToTxn),
		answers(0, 6, (*conn).txnOffsetCommit),
		answers(0, 5, (*conn).endTxn),
		answers(0, 2, (*conn).listTransactions),
		answers(0, 0, (*conn).describeTransactions),
		answers(0, 0, (*conn).describeProducers),
		answers(0, 2, (*conn).writeTxnMarkers),
	}
}

var apisByKey = map[int16]api{}

func init() { // a plain initialiser would be a cycle through apiVersions
	for _, api := range servedAPIs() {
		apisByKey[api.key.Int16()] = api
	}
}

func newAPI(key kmsg.Key, lowest, highest int16, serve func(*conn) error) api {
	a := api{key: key, min: lowest, max: highest, flexibleFrom: math.MaxInt16, serve: serve}
	request := key.Request()
	for version := highest; version >= 0; version-- {
		if request.SetVersion(version); request.IsFlexible() {
			a.flexibleFrom = version
		}
	}
	return a
}

// answers makes the api of a handler. Its context ends before the client would give up.
func answers[Request kmsg.Request, Response kmsg.Response](lowest, highest int16, handle func(*conn, context.Context, Request) Response) api {
	return decodesAndAnswers(lowest, highest, func(c *conn, ctx context.Context, request Request) Response {
		ctx, cancel := context.WithTimeout(ctx, c.server.limits.request)
		defer cancel()
		return handle(c, ctx, request)
	})
}

// waitsAndAnswers is for a handler that bounds its own wait, and what it keeps meanwhile. Its
// context ends with the server.
func waitsAndAnswers[Request kmsg.Request, Response kmsg.Response](lowest, highest int16, handle func(*conn, context.Context, Request) Response) api {
	return decodesAndAnswers(lowest, highest, func(c *conn, ctx context.Context, request Request) Response {
		c.releaseDecoded()
		return handle(c, ctx, request)
	})
}

func decodesAndAnswers[Request kmsg.Request, Response kmsg.Response](lowest, highest int16, handle func(*conn, context.Context, Request) Response) api {
	var none Request
	key := kmsg.Key(none.Key())
	return newAPI(key, lowest, highest, func(c *conn) error {
		request := key.Request()
		if err := c.decode(request); err != nil {
			return err
		}
		return c.respond(handle(c, c.server.ctx, request.(Request)))
	})
}

func (*conn) apiVersions(context.Context, *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(apisByKey)) {
		response.ApiKeys = append(response.ApiKeys, apisByKey[key].describe())
	}
	response.FinalizedFeaturesEpoch = 1 // they never change
	response.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{
		{Name: shareFeature, MinVersion: 1, MaxVersion: shareVersion},
		{Name: transactionFeature, MinVersion: 1, MaxVersion: transactionVersion},
	}
	response.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{
		{Name: shareFeature, MinVersionLevel: shareVersion, MaxVersionLevel: shareVersion},
		{Name: transactionFeature, MinVersionLevel: transactionVersion, MaxVersionLevel: transactionVersion},
	}
	return response
}

func (a api) describe() kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: a.key.Int16(), MinVersion: a.min, MaxVersion: a.max}
}

// refuseAPIVersions tells a newer client, in version 0, which version to ask again with.
func (c *conn) refuseAPIVersions(served api) error {
	if c.in.skip(c.in.left); c.in.err != nil {
		return c.in.err
	}
	c.replies.awaitAll()
	c.header.version = 0
	return c.respond(&kmsg.ApiVersionsResponse{
		ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: []kmsg.ApiVersionsResponseApiKey{served.describe()},
	})
}
