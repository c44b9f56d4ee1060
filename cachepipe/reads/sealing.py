"""Hiding absolute paths, and the digests of variables, in what may be pushed to a remote.

The secret is a key of the program's code that is in no record. So only that program can read them.
"""

import hashlib

_NONCE_BYTES = 16


def masked(secret: str, data: bytes) -> bytes:
    """Encrypt or decrypt. One secret serves for one text only."""
    pad = hashlib.shake_128(secret.encode()).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(pad)).to_bytes(len(data))


def sealed(secret: str, data: bytes) -> bytes:
    """Equal texts give equal bytes, so an index still holds them once."""
    nonce = hashlib.shake_128(secret.encode() + data).digest(_NONCE_BYTES)
    return nonce + masked(f"{secret} {nonce.hex()}", data)


def unsealed(secret: str, data: bytes) -> bytes:
    return masked(f"{secret} {data[:_NONCE_BYTES].hex()}", data[_NONCE_BYTES:])
