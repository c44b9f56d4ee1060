"""Addresses are a stored format. These keys are those that every release has made."""

import pytest

from cachepipe.keys.address import address_key
from cachepipe.plan.keys import extraction_id
from cachepipe.plan.stages import Extract
from cachepipe.remote.pointers import pointer_id

VALUES = ("caf\u00e9 \udc80", b"\0", -255, 1.5, True, None, [("a", [])], "x" * 20_000)


def test_every_kind_of_value():
    assert address_key(*VALUES) == "b1696387b90d985d2bafebcb9daed745"


def test_a_pointer():
    assert pointer_id("news/train").key == "87a0ea61e858a642edd5f44b11b99180"


def test_an_extraction():
    extraction = extraction_id(("sha256:ab", "a.tgz"), Extract(None, "packed"))
    assert extraction.key == "f2ba7139006e7d97f1b472e373dadf53"


def test_what_has_no_frozen_encoding_is_refused():
    with pytest.raises(TypeError, match="cannot hold a set"):
        address_key({1})
