"""rocketmq-python-client."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from rocketmq import FilterExpression, Message, TransactionResolution
from rocketmq.grpc_protocol import Code, FilterType
from rocketmq.v5.exception import ClientException
from rocketmq.v5.util import Misc

from sdk import (
    LONG,
    SHORTEST_INVISIBLE,
    Clients,
    call,
    message,
    new_group,
    new_topic,
    receive,
    secured,
    texts,
    until,
    until_settled,
)

# Its CRC-32 begins with a zero, which the SDKs print in different ways.
BINARY = b"\x00\xff\xfe\x10"


@pytest.fixture
def clients(monkeypatch: pytest.MonkeyPatch) -> Iterator[Clients]:
    # The SDK finds its own address by pointing a socket at a public one.
    monkeypatch.setattr(Misc, "get_local_ip", lambda: "127.0.0.1")
    with ExitStack() as stack:
        yield Clients(stack)


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_a_message_arrives_whole(clients: Clients, tls: bool) -> None:
    topic, group = new_topic(4), new_group()
    sent = message(topic, BINARY, tag="paid", keys="order-17")
    sent.add_property("café", "crème")
    receipt = clients.producer(topic, tls=tls).send(sent)

    consumer = clients.simple(group, topic, tls=tls)
    [got] = receive(consumer, 1)
    assert (got.message_id, got.topic, got.body) == (receipt.message_id, topic, BINARY)
    assert (got.tag, got.keys, got.properties["café"]) == ("paid", {"order-17"}, "crème")
    assert (got.delivery_attempt, got.corrupted) == (1, False)
    consumer.ack(got)
    until_settled(group)


@pytest.mark.skipif("PLAITTEST_SECURED_GRPC" not in os.environ, reason="one layout has such a node")
def test_a_user_does_what_it_is_granted(clients: Clients, caplog: pytest.LogCaptureFixture) -> None:
    clients.configuration = secured(os.environ["PLAITTEST_PASSWORD"])
    producer, consumer = clients.producer("app-python"), clients.simple("app-python", "app-python")
    producer.send(message("app-python", "signed"))
    [got] = receive(consumer, 1)
    assert got.body == b"signed"
    consumer.ack(got)
    with pytest.raises(Exception, match="failed to fetch"):
        producer.send(message("private", "refused"))
    assert 'user "app" may not' in caplog.text  # the SDK only logs why

    clients.configuration = secured("a wrong password")
    with pytest.raises(Exception, match="failed to fetch"):
        clients.producer("app-python").send(message("app-python", "refused"))
    assert "wrong user or password" in caplog.text


def test_filters(clients: Clients) -> None:
    topic = new_topic()
    producer = clients.producer(topic)
    for price, tag in enumerate(["red", "green", "blue"]):
        sent = message(topic, tag, tag=tag)
        sent.add_property("price", str(price))
        producer.send(sent)
    by_tag = clients.simple(new_group(), topic, FilterExpression("red || blue"))
    assert texts(receive(by_tag, 2)) == ["red", "blue"]
    by_sql = clients.simple(new_group(), topic, FilterExpression("price > 0", FilterType.SQL))
    assert texts(receive(by_sql, 2)) == ["green", "blue"]


def test_only_a_renewed_message_stays_invisible(clients: Clients) -> None:
    topic, group = new_topic(), new_group()
    producer = clients.producer(topic)
    producer.send(message(topic, "renewed"))
    producer.send(message(topic, "forgotten"))
    consumer = clients.simple(group, topic)
    renewed, forgotten = receive(consumer, 2, SHORTEST_INVISIBLE)
    consumer.change_invisible_duration(renewed, LONG)

    [again] = receive(consumer, 1)
    assert (again.message_id, again.delivery_attempt) == (forgotten.message_id, 2)
    with pytest.raises(ClientException) as refused:
        consumer.ack(forgotten)
    assert refused.value.code == Code.INVALID_RECEIPT_HANDLE
    consumer.ack(renewed)
    consumer.ack(again)
    until_settled(group)


def test_a_delayed_message_comes_when_due_unless_recalled(clients: Clients) -> None:
    topic = new_topic()
    producer, consumer = clients.producer(topic), clients.simple(new_group(), topic)
    due = int(time.time()) + 2
    regretted = producer.send(message(topic, "regretted", delivery_timestamp=due + LONG))
    producer.send(message(topic, "kept", delivery_timestamp=due))
    assert producer.recall_message(topic, regretted.recall_handle) == regretted.message_id

    [got] = receive(consumer, 1)
    assert time.time() >= due
    assert (got.body, got.delivery_timestamp) == (b"kept", due * 1000)
    assert call("TimerService/ListTimers", topic=topic)["timers"] == []


def test_transactions_end_by_the_producer_or_by_a_check(clients: Clients) -> None:
    topic = new_topic()
    verdicts = {b"found": TransactionResolution.COMMIT, b"missing": TransactionResolution.ROLLBACK}
    unknown = TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED
    producer = clients.producer(topic, lambda half: verdicts.get(half.body, unknown))
    transactions = {}
    for body in ["rolled back", "missing", "committed", "found"]:
        transactions[body] = producer.begin_transaction()
        producer.send(message(topic, body), transactions[body])
    transactions["rolled back"].rollback()
    transactions["committed"].commit()
    of_topic = {"topic": topic}
    until("verdicts", lambda: call("TransactionService/ListTransactions", filter=of_topic)["total"] == "0")

    producer.send(message(topic, "last"))
    assert sorted(texts(receive(clients.simple(new_group(), topic), 3))) == ["committed", "found", "last"]


@pytest.mark.parametrize("fifo", [False, True], ids=["unordered", "fifo"])
def test_a_push_consumer_retries_and_then_gives_up(clients: Clients, fifo: bool) -> None:
    topic, group = new_topic(), new_group(fifo=fifo, retryMax=1, retryDelays="1s")
    producer = clients.producer(topic)
    key = {"message_group": "key"} if fifo else {}
    poison = producer.send(message(topic, "poison", **key))
    producer.send(message(topic, "good", **key))
    tried: list[Message] = []

    def succeeds(got: Message) -> bool:
        tried.append(got)
        return bool(got.body == b"good")

    clients.push(group, topic, succeeds)
    until("three tries", lambda: len(tried) >= 3)
    until_settled(group)
    assert (texts(tried) if fifo else sorted(texts(tried), reverse=True)) == ["poison", "poison", "good"]
    dead = call("DeadLetterService/ListDeadLetters", filter={"group": group}, maxSamples=10)
    assert [letter["message"]["id"] for letter in dead["samples"]] == [poison.message_id]


def test_a_failing_key_holds_up_no_other(clients: Clients) -> None:
    topic, group = new_topic(), new_group(fifo=True, retryMax=1000, retryDelays="1s")
    keys, steps = ["failing", "a", "b"], ["0", "1", "2"]
    producer = clients.producer(topic)
    for step in steps:
        for key in keys:
            producer.send(message(topic, step, message_group=key))
    done: dict[str, list[str]] = {key: [] for key in keys}
    failures: list[Message] = []

    def succeeds(got: Message) -> bool:
        if got.message_group == "failing" and not (failures and done["a"] == done["b"] == steps):
            failures.append(got)
            return False
        done[got.message_group].append(got.body.decode())
        return True

    clients.push(group, topic, succeeds)
    until("the failing key to finish", lambda: len(done["failing"]) >= len(steps))
    assert done == dict.fromkeys(keys, steps)
    assert set(texts(failures)) == {"0"}
    until_settled(group)
