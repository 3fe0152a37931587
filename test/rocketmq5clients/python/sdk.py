"""The broker that clients_test.go has started, and the steps that tests share."""

import json
import os
import time
import urllib.request
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    Producer,
    PushConsumer,
    SimpleConsumer,
)

PATIENCE = 60
LONG = 600  # seconds that no test outlasts
SHORTEST_INVISIBLE = 10

_API = os.environ["PLAITTEST_HTTP"].split(",")[0]
_CONFIGURATION = ClientConfiguration(
    os.environ["PLAITTEST_GRPC"].split(",")[-1], Credentials(), request_timeout=PATIENCE
)


def secured(password: str) -> ClientConfiguration:
    """Configure the user app, on the node that requires a login."""
    credentials = Credentials("app", password)
    return ClientConfiguration(os.environ["PLAITTEST_SECURED_GRPC"], credentials, request_timeout=PATIENCE)


def call(method: str, **request: object) -> Any:
    """Call the native API."""
    post = urllib.request.Request(
        f"http://{_API}/plaitmq.v1.{method}",
        json.dumps(request).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(post, timeout=PATIENCE) as response:
        return json.load(response)


def new_topic(queues: int = 1) -> str:
    name = f"topic-{uuid.uuid4()}"
    call("TopicService/CreateTopic", name=name, settings={"readQueues": queues, "writeQueues": queues})
    return name


def new_group(**settings: object) -> str:
    name = f"group-{uuid.uuid4()}"
    call("GroupService/CreateGroup", name=name, settings=settings)
    return name


def until(what: str, holds: Callable[[], object]) -> None:
    """Wait for a condition in another thread or process."""
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


def until_settled(group: str) -> None:
    until("no lag", lambda: call("GroupService/GetGroup", name=group)["group"]["lag"] == "0")


def message(topic: str, body: str | bytes, **fields: object) -> Message:
    made = Message()
    made.topic, made.body = topic, body.encode() if isinstance(body, str) else body
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def texts(messages: list[Message]) -> list[str]:
    return [each.body.decode() for each in messages]


def receive(consumer: SimpleConsumer, count: int, invisible: int = LONG) -> list[Message]:
    got: list[Message] = []

    def enough() -> bool:
        got.extend(consumer.receive(count - len(got), invisible))
        return len(got) >= count

    until(f"{count} messages", enough)
    return got


class Clients:
    """Starts clients, and has them shut down when the stack is closed."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.configuration = _CONFIGURATION

    def producer(
        self, topic: str, check: Callable[[Message], int] | None = None, *, tls: bool = False
    ) -> Producer:
        checker = SimpleNamespace(check=check) if check else None
        return self._start(Producer(self.configuration, [topic], checker, tls_enable=tls))

    def simple(
        self, group: str, topic: str, wanted: FilterExpression | None = None, *, tls: bool = False
    ) -> SimpleConsumer:
        subscription = {topic: wanted or FilterExpression()}
        return self._start(SimpleConsumer(self.configuration, group, subscription, 5, tls_enable=tls))

    def push(self, group: str, topic: str, succeeds: Callable[[Message], bool]) -> PushConsumer:
        listener = SimpleNamespace(
            consume=lambda got: ConsumeResult.SUCCESS if succeeds(got) else ConsumeResult.FAILURE
        )
        return self._start(PushConsumer(self.configuration, group, listener, {topic: FilterExpression()}))

    def _start(self, client: Any) -> Any:
        client.startup()
        self._stack.callback(client.shutdown)
        return client
