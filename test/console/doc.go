// Package console drives the web console of the real plaitmq binary in Chromium. It imports
// plaittest and the native API, and nothing from internal.
//
// Its test is behind the build tag console, and needs Node.js and chromium on the PATH. This installs
// the rest, checks the console's types against the .proto files, and runs it:
//
//	.ci/run console
//
// With CONSOLE_SCREENSHOTS=DIR it saves a picture of every page and dialog there.
package console
