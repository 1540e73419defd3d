"""The stored form of events: JSON, chained by hashes, then compressed and encrypted if the host is.

An event's plaintext is `{"hash":"<hex>",` followed by the rest of its body. The hash covers the
body exactly as stored, so it is checked on bytes, before anything interprets them.
"""

from hashlib import blake2b, sha256
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from eventsourcing.persistence import Cipher, Compressor

from sagafold.domain.errors import StoreError
from sagafold.domain.event_base import from_stored
from sagafold.domain.events import TOPICS, Event

_dump = msgspec.json.Encoder().encode
_load = msgspec.json.Decoder(dict[str, Any]).decode
_CHAIN_VERSION = "1:1"  # A run can have events of two formats, so its chain has its own version.
_OPENING = b'{"hash":"'
_BODY = len(_OPENING) + 64 + len(b'",')
_NOT_IN_BODY = frozenset({"originator_id", "originator_version", "hash"})


class Stored(NamedTuple):
    version: int
    topic: str
    state: bytes


def chain_hash(previous: str, stream: str, version: int, topic: str, at: int, body: bytes) -> str:
    """SHA-256 over these fields after the chain's version, each as `<length>:<bytes>`."""
    number, time = str(version), str(at)
    head = (
        f"{_CHAIN_VERSION}{len(previous)}:{previous}{len(stream)}:{stream}{len(number)}:{number}"
        f"{len(topic)}:{topic}{len(time)}:{time}{len(body)}:"
    )
    return sha256(head.encode() + body).hexdigest()


def split(plaintext: bytes) -> tuple[str, bytes]:
    """An event's claimed hash, and the body that it should cover."""
    if not plaintext.startswith(_OPENING) or plaintext[_BODY - 2 : _BODY] != b'",':
        raise StoreError("it does not begin with its hash")
    return plaintext[len(_OPENING) : _BODY - 2].decode("latin-1"), b"{" + plaintext[_BODY:]


def unsplit(digest: str, body: bytes) -> bytes:
    return b'{"hash":"%b",%b' % (digest.encode(), body[1:])


class Journal:
    def __init__(
        self,
        compressor: Compressor | None = None,
        cipher: Cipher | None = None,
        *,
        for_followers: bool = False,
    ) -> None:
        self._compressor, self._cipher = compressor, cipher
        self.is_plain = compressor is None and cipher is None
        self.for_followers = for_followers
        """Bodies repeat the id and version, since some hosts' mappers read nothing else."""
        self.digest_key = b""
        """An encrypted store's own secret, without which nobody can test a guess at a digest."""

    def digest(self, text: str) -> str:
        """What stands for a user's value in the tables beside the log, which are not encrypted."""
        data = text.encode(errors="surrogatepass")
        return blake2b(data, digest_size=16, key=self.digest_key).hexdigest()

    def seal(self, event: Event, stream: str, previous: str) -> Stored:
        """Give a new event its hash, and return its stored form."""
        fields, defaults = event.__dict__, event.DEFAULTS
        stored: dict[str, object] = {"at": event.at}
        if self.for_followers:
            stored |= {"originator_id": stream, "originator_version": event.originator_version}
        for name, value in fields.items():
            if name not in _NOT_IN_BODY and value != defaults[name]:
                stored[name] = value
        body, version = _dump(stored), event.originator_version
        digest = fields["hash"] = chain_hash(previous, stream, version, event.TOPIC, event.at, body)
        plaintext = unsplit(digest, body)
        return Stored(version, event.TOPIC, plaintext if self.is_plain else self.wrap(plaintext))

    def open(self, stream: UUID, version: int, topic: str, state: bytes) -> Event:
        kind = TOPICS.get(topic)
        if kind is None:
            raise StoreError(
                f"event {version} of {stream} has the unknown topic {topic!r:.100}; "
                "it is damaged, or a newer sagafold wrote it"
            )
        try:
            fields = _load(state if self.is_plain else self.unwrap(state))
            for name in kind.TUPLES:
                if name in fields:
                    fields[name] = tuple(fields[name])
        except Exception as error:
            raise StoreError(f"event {version} of {stream} cannot be read: {error}") from error
        return from_stored(kind, fields, stream, version)

    def wrap(self, plaintext: bytes) -> bytes:
        packed = self._compressor.compress(plaintext) if self._compressor else plaintext
        return self._cipher.encrypt(packed) if self._cipher else packed

    def unwrap(self, state: bytes) -> bytes:
        packed = self._cipher.decrypt(state) if self._cipher else state
        return self._compressor.decompress(packed) if self._compressor else packed


PLAIN = Journal()
"""For events outside a store, which are neither compressed nor encrypted."""
