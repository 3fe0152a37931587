#!/usr/bin/env bash
# Unpacks a .deb outside the checkout, and runs the README's quick start with it, on free ports.
# Without an argument it builds this machine's package first.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
broker=
trap '[[ -z $broker ]] || kill "$broker" 2>/dev/null; wait; rm -rf "$work"' EXIT

fail() {
	echo "$0: $1" >&2
	cat "$work/log" >&2 2>/dev/null || true
	exit 1
}

if (($# == 0)); then
	OUT=$work/dist VERSION=v0.0.1-check "$checkout/packaging/build.sh" --quick
	(cd "$work/dist" && sha256sum --check --quiet SHA256SUMS)
	set -- "$work"/dist/*.deb
fi
dpkg-deb --extract "$1" "$work/root"
version=$(dpkg-deb --field "$1" Version)
cd "$work"
unset "${!PLAITMQ_@}"
export PATH=$work/root/usr/bin:$PATH
export PLAITMQ_{NAMESERVER,ROCKETMQ,GRPC,KAFKA,AMQP,HTTP,PEER}_PORT=0

[[ $(plaitmq --version) == "plaitmq v${version//\~/-}" ]] || fail "the package is $version, and its program says $(plaitmq --version)"
bash -n root/usr/share/bash-completion/completions/plaitmq

# start COMMAND runs a broker in the background.
start() {
	: >output
	eval "exec $1" >output 2>log &
	broker=$!
	until grep -qx ready output; do
		kill -0 "$broker" 2>/dev/null || fail "it ended: $1"
		((SECONDS < 300)) || fail "it is not ready: $1"
		sleep 0.05
	done
	PLAITMQ_SERVER=$(awk '$2 == "http" { print $3 }' output)
	export PLAITMQ_SERVER
}

stop() {
	kill "$broker"
	wait "$broker" || fail "the broker did not stop cleanly"
	broker=
}

commands=$(sed -n '/^## Run$/,/^## /{ s|^go run \./cmd/plaitmq |plaitmq |; /^plaitmq /p }' "$checkout/README.md")
[[ $commands == "plaitmq serve"* ]] || fail "the README's quick start does not begin with serve"
start "$(head -n 1 <<<"$commands")"
printed=$(bash -ec "$(tail -n +2 <<<"$commands")")
[[ $printed == *$'\norder 17 paid' ]] || fail "the quick start printed: $printed"
stop

# The unit's own command and config file serve the same data.
export PLAITMQ_DATA=$work/plaitmq-data
start "$(sed -n '/^ExecStart=/{ s/^ExecStart=//; s| /| root/|g; s|^/|root/|; p }' root/usr/lib/systemd/system/plaitmq.service)"
[[ $(plaitmq consume orders) == "order 17 paid" ]] || fail "the message did not outlast a restart"
stop
echo "the quick start works with plaitmq $version"
