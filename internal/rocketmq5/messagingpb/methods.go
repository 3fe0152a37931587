// Package messagingpb has the messages and method names of RocketMQ 5's gRPC protocol.
// It imports nothing of plaitmq.
package messagingpb

// Service is the name that clients call.
const Service = "apache.rocketmq.v2.MessagingService"

// The paths of the methods that are served.
const (
	QueryRoute                      = "/" + Service + "/QueryRoute"
	QueryAssignment                 = "/" + Service + "/QueryAssignment"
	Telemetry                       = "/" + Service + "/Telemetry"
	Heartbeat                       = "/" + Service + "/Heartbeat"
	NotifyClientTermination         = "/" + Service + "/NotifyClientTermination"
	SendMessage                     = "/" + Service + "/SendMessage"
	EndTransaction                  = "/" + Service + "/EndTransaction"
	RecallMessage                   = "/" + Service + "/RecallMessage"
	ReceiveMessage                  = "/" + Service + "/ReceiveMessage"
	AckMessage                      = "/" + Service + "/AckMessage"
	ChangeInvisibleDuration         = "/" + Service + "/ChangeInvisibleDuration"
	ForwardMessageToDeadLetterQueue = "/" + Service + "/ForwardMessageToDeadLetterQueue"
)

// The metadata of a call that says who makes it.
const (
	ClientIDKey = "x-mq-client-id"
	LanguageKey = "x-mq-language"
	VersionKey  = "x-mq-client-version"

	AuthorizationKey = "authorization"
	DateKey          = "x-mq-date-time"
)
