"""Running a small program as a user's module, to take the key of the `f` that it defines."""

import csv
import os
import sys
import textwrap
import types
from contextlib import contextmanager
from unittest import mock

from cachepipe.keys import Function, key_of
from cachepipe.keys.fingerprint import Fingerprint

PRELUDE = """
import argparse, collections, csv, dataclasses, enum, functools, importlib, inspect, logging
import operator, os, random, re, sys, threading, types, typing
from dataclasses import dataclass, field
from typing import Annotated, Literal
from cachepipe import Pipe, versioned

def module(name, source):
    made = sys.modules[name] = types.ModuleType(name)
    exec(source, vars(made))
    return made
"""
OWN_MODULES = ("users_module", "helpers", "others")


@contextmanager
def running(source):
    """Run `source`, give its module, and undo what it did to the process."""
    module = sys.modules["users_module"] = types.ModuleType("users_module")
    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()}
    try:
        with mock.patch.dict(os.environ), mock.patch.object(sys, "argv", ["script"]):
            exec(PRELUDE + textwrap.dedent(source), vars(module))
            yield module
    finally:
        for name in OWN_MODULES:
            sys.modules.pop(name, None)
        for name in csv.list_dialects():
            csv.unregister_dialect(name)
        for name, dialect in dialects.items():
            csv.register_dialect(name, dialect)


def key(source, stage_key=None):
    with running(source) as module:
        return key_of(Function(module.f, stage_key))


def edited(source, digit):
    """Put `digit` in place of each `§`."""
    return source.replace("§", str(digit))


def visits(work):
    """Count the values that fingerprints visit during `work`, and stop a runaway walk."""
    count, add_all = 0, Fingerprint._add_all

    def counted(items):
        nonlocal count
        for item in items:
            count += 1
            assert count < 1_000_000
            yield item

    with mock.patch.object(
        Fingerprint, "_add_all", lambda s, tag, xs: add_all(s, tag, counted(xs))
    ):
        work()
    return count
