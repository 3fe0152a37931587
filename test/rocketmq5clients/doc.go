// Package rocketmq5clients drives the real plaitmq binary with RocketMQ's 5.x SDKs for Java, Python
// and Node.js, which speak gRPC. It imports plaittest, and nothing from internal.
//
// Its tests are behind the build tag rocketmq5clients, and need JDK 17, Maven, Python and Node.js.
// This installs the rest and runs them:
//
//	.ci/run rocketmq5
//
// The SDKs have no admin calls, so the suites make topics and groups, and look at what the broker
// still holds, through the native API.
package rocketmq5clients
