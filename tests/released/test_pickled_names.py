"""A pickle names modules. Each that has ever been named must go on resolving."""

import importlib
import pickle

import pytest

from cachepipe.extraction import members


def test_a_name_in_a_module_that_is_gone_resolves():
    assert pickle.loads(b"ccachepipe.pipe.members\nMember\n.") is members.Member


def test_no_other_module_appears():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("cachepipe.pipe.absent")
