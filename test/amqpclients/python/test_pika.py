"""pika's blocking connection."""

import os
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

import pika
import pytest
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import ChannelClosedByBroker, ProbableAuthenticationError, UnroutableError
from pika.spec import Basic, BasicProperties

ADDRESS = os.environ["PLAITTEST_AMQP"]
PATIENCE = 60.0
BORN = 1_700_000_000
BINARY = b"\x00\xff\xfe\x01"
TYPED: dict[str, Any] = {
    "yes": True,
    "small": -7,
    "large": 1 << 40,
    "text": "café",
    "binary": BINARY,
    "time": datetime.fromtimestamp(BORN, UTC),
    "price": Decimal("19.99"),
    "nothing": None,
    "list": [1, "two"],
    "table": {"inner": "value"},
}


class Delivery(NamedTuple):
    method: Basic.Deliver
    properties: BasicProperties
    body: bytes


def connect(password: str = "guest") -> pika.BlockingConnection:
    settings = f"socket_timeout={PATIENCE}&stack_timeout={PATIENCE}"
    return pika.BlockingConnection(pika.URLParameters(f"amqp://guest:{password}@{ADDRESS}/%2F?{settings}"))


@pytest.fixture
def channel() -> Iterator[BlockingChannel]:
    with connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


def new_queue(channel: BlockingChannel, arguments: dict[str, Any] | None = None) -> str:
    queue = f"queue-{uuid.uuid4()}"
    channel.queue_declare(queue, durable=True, arguments=arguments)
    return queue


def take(channel: BlockingChannel, queue: str, count: int) -> list[Delivery]:
    """Leave the messages unacknowledged."""
    taken = []
    for method, properties, body in islice(channel.consume(queue, inactivity_timeout=PATIENCE), count):
        assert method is not None, f"gave up waiting for {count} messages"
        assert properties is not None
        assert body is not None
        taken.append(Delivery(method, properties, body))
    channel.cancel()
    return taken


def bodies(deliveries: list[Delivery]) -> list[bytes]:
    return [delivery.body for delivery in deliveries]


def test_typed_headers_cross_between_clients(channel: BlockingChannel) -> None:
    channel.basic_publish("typed", "", BINARY, BasicProperties(app_id="pika", timestamp=BORN, headers=TYPED))
    deliveries = take(channel, "typed-pika", 3)
    assert [delivery.properties.app_id for delivery in deliveries] == ["go", "amqplib", "pika"]
    for _, properties, body in deliveries:
        assert (body, properties.timestamp, properties.headers) == (BINARY, BORN, TYPED)


def test_what_a_closed_connection_held_comes_back_marked(channel: BlockingChannel) -> None:
    queue = new_queue(channel)
    for body in b"acked", b"held":
        channel.basic_publish("", queue, body)
    with connect() as connection:
        other = connection.channel()
        first = take(other, queue, 2)
        other.basic_ack(1)
    again = take(channel, queue, 1)
    assert [(d.body, d.method.redelivered) for d in first + again] == [
        (b"acked", False),
        (b"held", False),
        (b"held", True),
    ]


def test_higher_priorities_go_first(channel: BlockingChannel) -> None:
    queue = new_queue(channel, {"x-max-priority": 5})
    for body, priority in (b"none", None), (b"middle", 3), (b"top", 5), (b"capped", 9):
        channel.basic_publish("", queue, body, BasicProperties(priority=priority))
    assert bodies(take(channel, queue, 4)) == [b"top", b"capped", b"middle", b"none"]


def test_an_expired_message_is_dead_lettered(channel: BlockingChannel) -> None:
    dead = new_queue(channel)
    queue = new_queue(channel, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    channel.basic_publish("", queue, b"late", BasicProperties(expiration="50"))
    [(_, properties, body)] = take(channel, dead, 1)
    assert (body, properties.expiration) == (b"late", None)
    headers: Any = properties.headers
    [death] = headers["x-death"]
    assert isinstance(death.pop("time"), datetime)
    assert death == {
        "count": 1,
        "reason": "expired",
        "queue": queue,
        "exchange": "",
        "routing-keys": [queue],
        "original-expiration": "50",
    }


def test_a_headers_exchange_routes_or_returns(channel: BlockingChannel) -> None:
    queue = new_queue(channel)
    channel.queue_bind(queue, "amq.match", arguments={"x-match": "all", "for": queue, "pages": 3})
    with pytest.raises(UnroutableError) as refused:
        channel.basic_publish("amq.match", "", b"no", BasicProperties(headers={"for": queue}), mandatory=True)
    assert [returned.body for returned in refused.value.messages] == [b"no"]
    channel.basic_publish("amq.match", "", b"yes", BasicProperties(headers={"for": queue, "pages": 3}))
    assert bodies(take(channel, queue, 1)) == [b"yes"]


def test_a_transaction_publishes_only_at_its_commit(channel: BlockingChannel) -> None:
    queue, transacted = new_queue(channel), channel.connection.channel()
    transacted.tx_select()
    transacted.basic_publish("", queue, b"rolled back")
    transacted.tx_rollback()
    transacted.basic_publish("", queue, b"committed")
    assert transacted.basic_get(queue) == (None, None, None)
    transacted.tx_commit()
    assert bodies(take(channel, queue, 1)) == [b"committed"]


def test_a_different_declaration_closes_only_its_channel(channel: BlockingChannel) -> None:
    queue = new_queue(channel)
    with pytest.raises(ChannelClosedByBroker, match=r"406.*inequivalent arg 'x-message-ttl'"):
        channel.connection.channel().queue_declare(queue, durable=True, arguments={"x-message-ttl": 1})
    assert channel.queue_declare(queue, passive=True).method.message_count == 0


def test_a_wrong_password_is_refused() -> None:
    with pytest.raises(ProbableAuthenticationError, match="403"):
        connect("wrong")


def test_a_user_logs_in_and_keeps_to_its_grants() -> None:
    url = f"amqp://app:app-password@{os.environ['PLAITTEST_SECURED']}/%2F?stack_timeout={PATIENCE}"
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.exchange_declare("app.pika", "fanout")
        queue = str(channel.queue_declare("", exclusive=True).method.queue)
        channel.queue_bind(queue, "app.pika")
        channel.basic_publish("app.pika", "", b"mine", BasicProperties(user_id="app"))
        assert bodies(take(channel, queue, 1)) == [b"mine"]
        with pytest.raises(ChannelClosedByBroker, match=r"403.*configure access to queue 'other'"):
            channel.queue_declare("other")
