"""Refusing `hash` of text during a build, where it would be another number in every process."""

import builtins
import datetime
import sys
import threading
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.keys.libraries import is_users_module
from cachepipe.reads import hooks

_hash = hash


class _Thread(threading.local):
    is_hashing = False  # for the user's code, which has led into a `__hash__` method


_thread = _Thread()


def start_checking() -> None:
    builtins.hash = _checking_hash


def stop_checking() -> None:
    builtins.hash = _hash


def _checking_hash(value: Any, /) -> int:
    """Dicts and sets call `__hash__` too, and what that returns to them decides no row."""
    caller = sys._getframe(1)
    is_users = is_users_module(str(caller.f_globals.get("__name__", "")))
    if _thread.is_hashing or (is_users and caller.f_code.co_name != "__hash__"):
        return checked_hash(value)
    return _hash(value)


def checked_hash(value: Any) -> int:
    if _has_text(value) and (observer := hooks.build_under_way()):
        observer.damage = CachepipeError(
            "A function calls hash() on text, which gives other numbers in every process, so the "
            "rows of two runs would not agree. Use zlib.crc32(text.encode()) or hashlib, or start "
            "Python with PYTHONHASHSEED set."
        )
        raise observer.damage
    was_hashing, _thread.is_hashing = _thread.is_hashing, True
    try:
        return _hash(value)
    finally:
        _thread.is_hashing = was_hashing


def _has_text(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return any(map(_has_text, value))
    return isinstance(value, str | bytes | datetime.date)  # a date is hashed as bytes
