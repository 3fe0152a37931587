"""confluent-kafka on one node."""

from contextlib import closing

import pytest
from confluent_kafka import OFFSET_END, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType

from confluent import ADMIN, Sender, Settings, contents, member, new_consumer, new_topic, poll, send, take
from support import (
    AWKWARD,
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

PRODUCERS: dict[str, Settings] = {
    **{f"codec-{codec}": {"compression.type": codec} for codec in ("none", "gzip", "snappy", "lz4", "zstd")},
    **{f"acks-{acks}": {"acks": acks} for acks in ("0", "1", "all")},
    "idempotent": {"enable.idempotence": True},
}
MEMBERSHIPS: dict[str, Settings] = {
    "eager": {},
    "cooperative": {"partition.assignment.strategy": "cooperative-sticky"},
    "consumer-protocol": {"group.protocol": "consumer"},
}


@pytest.mark.parametrize("name", PRODUCERS)
def test_records_return_intact(name: str) -> None:
    topic = new_topic(name)
    sender = Sender(topic, PRODUCERS[name])  # outlives the read, since acks=0 promises nothing
    sender.send(AWKWARD)
    assert sender.flush() == []
    with closing(new_consumer(unique("group"))) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        messages = take(consumer, len(AWKWARD))
    assert contents(messages) == AWKWARD
    assert [message.offset() for message in messages] == list(range(len(AWKWARD)))


@pytest.mark.parametrize("name", MEMBERSHIPS)
def test_group_resumes_from_its_commit(name: str) -> None:
    topic, group = new_topic("resume", 2), unique("group")
    for records in numbered("before", 10), numbered("after", 10):
        send(topic, records, partitions=2)
        with member(group, topic, MEMBERSHIPS[name]) as consumer:
            assert sorted(contents(take(consumer, 10))) == records
            consumer.commit(asynchronous=False)


@pytest.mark.parametrize("name", MEMBERSHIPS)
def test_second_member_takes_half(name: str) -> None:
    topic, group = new_topic("share", 4), unique("group")
    send(topic, numbered("alone", 8), partitions=4)
    with member(group, topic, MEMBERSHIPS[name]) as first:
        assert sorted(contents(take(first, 8))) == numbered("alone", 8)
        first.commit(asynchronous=False)
        with member(group, topic, MEMBERSHIPS[name]) as second:

            def shared() -> bool:
                assert poll(first) + poll(second) == []
                return len(first.assignment()) == len(second.assignment()) == 2

            until("two partitions each", shared)
            assert len(ADMIN.describe_consumer_groups([group])[group].result().members) == 2
            send(topic, numbered("shared", 8), partitions=4)
            assert sorted(contents(take(first, 4) + take(second, 4))) == numbered("shared", 8)


def test_time_finds_a_record_inside_a_batch() -> None:
    topic = unique("created-by-send")
    send(topic, TEN_MS_APART, {"compression.type": "gzip"})
    with closing(new_consumer(unique("group"))) as consumer:
        [beyond] = consumer.offsets_for_times([TopicPartition(topic, 0, BORN + 91)], PATIENCE)
        assert beyond.offset == OFFSET_END
        consumer.assign(consumer.offsets_for_times([TopicPartition(topic, 0, BORN + 55)], PATIENCE))
        assert contents(take(consumer, 4)) == TEN_MS_APART[6:]


def test_topic_is_created_described_and_deleted() -> None:
    topic = new_topic("admin", 3)
    with pytest.raises(KafkaException, match="TOPIC_ALREADY_EXISTS"):
        ADMIN.create_topics([NewTopic(topic, 1)])[topic].result()
    assert len(ADMIN.describe_topics(TopicCollection([topic]))[topic].result().partitions) == 3
    resource = ConfigResource(ResourceType.TOPIC, topic)
    assert ADMIN.describe_configs([resource])[resource].result()["cleanup.policy"].value == "delete"
    ADMIN.delete_topics([topic])[topic].result()
    assert topic not in ADMIN.list_topics(timeout=PATIENCE).topics


def test_too_large_record_is_refused() -> None:
    sender = Sender(new_topic("large"), {"message.max.bytes": 8 << 20})
    sender.send([Record(None, TOO_LARGE)])
    assert sender.flush() == [KafkaError.MSG_SIZE_TOO_LARGE]


def test_records_and_offsets_commit_together() -> None:
    source, target, group = new_topic("input"), new_topic("output"), unique("group")
    records = numbered("order", 3)
    send(source, records)
    sender = Sender(target, {"transactional.id": target})
    sender.producer.init_transactions(PATIENCE)
    with member(group, source, {"enable.auto.commit": False}) as consumer:
        take(consumer, 3)
        for offset, commit, position in (0, True, 1), (1, False, 1), (2, True, 3):
            sender.producer.begin_transaction()
            sender.send([records[offset]])
            assert sender.flush() == []
            read = [TopicPartition(source, 0, offset + 1)]
            sender.producer.send_offsets_to_transaction(read, consumer.consumer_group_metadata(), PATIENCE)
            (sender.producer.commit_transaction if commit else sender.producer.abort_transaction)(PATIENCE)
            assert consumer.committed(read, PATIENCE)[0].offset == position
    with closing(new_consumer(unique("group"))) as consumer:
        consumer.assign([TopicPartition(target, 0, 0)])
        assert contents(take(consumer, 2)) == [records[0], records[2]]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_user_logs_in_and_keeps_to_its_grants(mechanism: str) -> None:
    topic, records = unique("app"), numbered("secured", 2)
    login: Settings = {
        "bootstrap.servers": SECURED,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": mechanism,
        "sasl.username": "app",
        "sasl.password": "app-password",
    }
    send(topic, records, {**login, "enable.idempotence": True})
    with member(topic, topic, {**login, "group.protocol": "consumer"}) as consumer:
        assert contents(take(consumer, 2)) == records
        assert "hidden" not in consumer.list_topics(timeout=PATIENCE).topics
    sender = Sender("hidden", login)
    sender.send(records[:1])
    assert sender.flush() == [KafkaError.TOPIC_AUTHORIZATION_FAILED]
