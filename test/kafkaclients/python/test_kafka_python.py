"""kafka-python, in the version that PLAITTEST_VERSION names."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event
from typing import Any

import kafka
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import NewTopic

from support import (
    AWKWARD,
    BOOTSTRAP,
    BORN,
    MECHANISMS,
    PATIENCE,
    SECURED,
    TEN_MS_APART,
    TOO_LARGE,
    Record,
    numbered,
    unique,
    until,
)

IS_CURRENT = not kafka.__version__.startswith("2.")
# Version 2 gives the broker only 2 s to answer its first request.
CONNECT: dict[str, object] = {
    "bootstrap_servers": BOOTSTRAP,
    **({} if IS_CURRENT else {"api_version_auto_timeout_ms": 60_000}),
}
PLAIN = {"enable_idempotence": False} if IS_CURRENT else {}
PRODUCERS: dict[str, dict[str, object]] = {
    "codec-none": {},  # idempotent, where the client can be
    **{f"codec-{codec}": {"compression_type": codec} for codec in ("gzip", "snappy", "lz4", "zstd")},
    **{f"acks-{acks}": {"acks": acks, **PLAIN} for acks in (0, 1, "all")},
}


@pytest.fixture(scope="module")
def admin() -> Iterator[Any]:
    assert kafka.__version__ == os.environ["PLAITTEST_VERSION"]
    with closing(KafkaAdminClient(**CONNECT)) as client:
        yield client


def new_topic(admin: Any, prefix: str, partitions: int = 1) -> str:
    topic = unique(prefix)
    admin.create_topics([NewTopic(topic, partitions, 1)])
    return topic


def send(topic: str, records: list[Record], partitions: int = 1, **settings: object) -> None:
    with closing(KafkaProducer(**CONNECT, **settings)) as producer:
        results = [
            producer.send(topic, r.value, r.key, list(r.headers), i % partitions, r.timestamp)
            for i, r in enumerate(records)
        ]
        for result in results:
            result.get(PATIENCE)


def new_consumer(*topics: str, group: str | None = None) -> Any:
    return KafkaConsumer(*topics, **CONNECT, group_id=group, auto_offset_reset="earliest")


def poll(consumer: Any) -> list[Record]:
    batches = consumer.poll(100).values()
    return [Record(r.key, r.value, r.timestamp, tuple(r.headers)) for batch in batches for r in batch]


def take(consumer: Any, count: int) -> list[Record]:
    """Poll until at least count records have come."""
    records: list[Record] = []

    def enough() -> bool:
        records.extend(poll(consumer))
        return len(records) >= count

    until(f"{count} records", enough)
    return records


@contextmanager
def member(group: str, topic: str) -> Iterator[tuple[Any, list[Record]]]:
    """Poll in a thread, because a poll blocks until every member has joined."""
    records: list[Record] = []
    stop = Event()

    def run() -> None:
        while not stop.is_set():
            records.extend(poll(consumer))

    with closing(new_consumer(topic, group=group)) as consumer, ThreadPoolExecutor(1) as pool:
        polling = pool.submit(run)
        try:
            yield consumer, records
        finally:
            stop.set()
            polling.result()


@pytest.mark.parametrize("name", PRODUCERS)
def test_records_return_intact(admin: Any, name: str) -> None:
    topic = new_topic(admin, name)
    send(topic, AWKWARD, 1, **PRODUCERS[name])
    with closing(new_consumer(topic)) as consumer:
        assert take(consumer, len(AWKWARD)) == AWKWARD


def test_group_resumes_from_its_commit(admin: Any) -> None:
    topic, group = new_topic(admin, "resume", 2), unique("group")
    for records in numbered("before", 10), numbered("after", 10):
        send(topic, records, 2)
        with closing(new_consumer(topic, group=group)) as consumer:
            assert sorted(take(consumer, 10)) == records
            consumer.commit()


def test_second_member_takes_half(admin: Any) -> None:
    topic, group = new_topic(admin, "share", 4), unique("group")
    with member(group, topic) as (first, read_by_first):
        until("all four partitions", lambda: len(first.assignment()) == 4)
        with member(group, topic) as (second, read_by_second):
            until("two partitions each", lambda: len(first.assignment()) == len(second.assignment()) == 2)
            send(topic, numbered("shared", 8), 4)
            until("four records each", lambda: len(read_by_first) == len(read_by_second) == 4)
            assert sorted(read_by_first + read_by_second) == numbered("shared", 8)


def test_time_finds_a_record_inside_a_batch() -> None:
    partition = TopicPartition(unique("created-by-send"), 0)
    send(partition.topic, TEN_MS_APART, compression_type="gzip", linger_ms=100)
    with closing(new_consumer()) as consumer:
        consumer.assign([partition])
        assert consumer.offsets_for_times({partition: BORN + 91}) == {partition: None}
        consumer.seek(partition, consumer.offsets_for_times({partition: BORN + 55})[partition].offset)
        assert take(consumer, 4) == TEN_MS_APART[6:]


def test_topic_is_created_described_and_deleted(admin: Any) -> None:
    topic = new_topic(admin, "admin", 3)
    with pytest.raises(errors.TopicAlreadyExistsError):
        admin.create_topics([NewTopic(topic, 1, 1)])
    assert [len(described["partitions"]) for described in admin.describe_topics([topic])] == [3]
    admin.delete_topics([topic])
    assert topic not in admin.list_topics()


def test_too_large_record_is_refused(admin: Any) -> None:
    with pytest.raises(errors.MessageSizeTooLargeError) as refusal:
        send(new_topic(admin, "large"), [Record(None, TOO_LARGE)], max_request_size=8 << 20)
    assert "max_request_size" not in str(refusal.value), "the client refused it, not the broker"


@pytest.mark.skipif(not IS_CURRENT, reason="this version has no transactions")
def test_only_committed_transactions_are_read(admin: Any) -> None:
    topic = new_topic(admin, "transactions")
    with closing(KafkaProducer(**CONNECT, transactional_id=topic)) as producer:
        producer.init_transactions()
        for value, end in (
            (b"aborted", producer.abort_transaction),
            (b"committed", producer.commit_transaction),
        ):
            producer.begin_transaction()
            producer.send(topic, value).get(PATIENCE)
            end()
    reader = KafkaConsumer(topic, **CONNECT, auto_offset_reset="earliest", isolation_level="read_committed")
    with closing(reader):
        assert [record.value for record in take(reader, 1)] == [b"committed"]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_user_logs_in_and_keeps_to_its_grants(mechanism: str) -> None:
    topic, records = unique("app"), numbered("secured", 2)
    login = {
        **CONNECT,
        "bootstrap_servers": SECURED,
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": mechanism,
        "sasl_plain_username": "app",
        "sasl_plain_password": "app-password",
    }
    with closing(KafkaProducer(**login)) as producer:
        for r in records:
            producer.send(topic, r.value, r.key, timestamp_ms=r.timestamp).get(PATIENCE)
        with pytest.raises(errors.TopicAuthorizationFailedError):
            producer.send("hidden", b"").get(PATIENCE)
    with closing(KafkaConsumer(topic, **login, group_id=topic, auto_offset_reset="earliest")) as consumer:
        assert take(consumer, 2) == records
