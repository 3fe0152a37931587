"""What the tests of every Python client share."""

import os
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

BOOTSTRAP = os.environ["PLAITTEST_KAFKA"]
# This node requires a login. Its user app may use the topics and groups that begin with app.
SECURED = os.environ.get("PLAITTEST_SECURED", "")
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
PATIENCE = 60.0
BORN = int(time.time() * 1000) - 3_600_000
BINARY = b"\x00\xff\xfe\x01"
TOO_LARGE = bytes(5 << 20)


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int = BORN
    headers: tuple[tuple[str, bytes], ...] = ()


AWKWARD = [
    Record(BINARY, BINARY, headers=(("twice", BINARY), ("twice", b"again"), ("é", b"x"))),
    Record(b"null value", None, BORN - 5),
    Record(None, b"null key", BORN + 5),
    *(Record(b"key-%d" % i, b"compressible %d " % i * 100) for i in range(100)),
]
TEN_MS_APART = [Record(None, b"%d" % i, BORN + 10 * i) for i in range(10)]


def numbered(prefix: str, count: int) -> list[Record]:
    """Return records that sort in their own order."""
    return [Record(b"key", f"{prefix}-{i:04}".encode()) for i in range(count)]


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4()}"


def until(what: str, holds: Callable[[], object]) -> None:
    """Wait for a condition in another thread or process."""
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
