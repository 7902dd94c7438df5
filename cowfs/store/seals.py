"""The checksum that ends each record. It covers the key too."""

from blake3 import blake3

_SIZE = 8


def seal(key: bytes, value: bytes) -> bytes:
    return value + blake3(key).update(value).digest(_SIZE)


def unseal(key: bytes, sealed: bytes) -> bytes | None:
    """The value, or None if it or its key is damaged."""
    value = sealed[:-_SIZE]
    return value if seal(key, value) == sealed else None
