"""The digest of a function or of any value.

It adds to the `code_walk` what that cannot reach by names: the members of sets, libraries' objects
and settings, and what the `rules` find.
"""

import hashlib
from collections.abc import Hashable
from typing import Any

from cachepipe import settings
from cachepipe.errors import CachepipeError
from cachepipe.keys import rule_triggers
from cachepipe.keys.code_walk import CodeWalk
from cachepipe.keys.hasher import LARGE
from cachepipe.keys.labels import (
    variable_label,
)
from cachepipe.keys.libraries import (
    home_of,
    is_compiled,
    is_library,
)
from cachepipe.keys.trace import Extra, Trace

_MOST_WALKS_OF_A_MEMBER = 5_000


class Fingerprint(CodeWalk):
    def __init__(self, *, code: bool = True, values: bool = True, labels: bool = False) -> None:
        super().__init__(code=code, values=values, labels=labels)
        self._is_lenient = False  # what cannot be fingerprinted is identified by its class
        self._is_guessing = False  # and so are pipes and datasets
        self._members: dict[Hashable, tuple[str, Trace, object]] = {}  # of sets, walked already
        self._holds_set = False
        self._member_walks: dict[int, tuple[int, object]] = {}

    def hexdigest(self) -> str:
        self._add_deferred()
        if rule_triggers.may_have_extras(self.trace):
            from cachepipe.keys.rules import find_extras

            self._is_lenient, was_lenient = True, self._is_lenient
            for extra, has_code in find_extras(self.trace):
                try:
                    self._add_extra(extra, has_code)
                except RecursionError:
                    raise self._refusal(extra.value, "it is nested too deeply") from None
            self._is_lenient = was_lenient
        if self._is_of_function:
            self._add_library_settings()
        return self._stream.hexdigest()

    def add_leniently(self, value: object) -> None:
        """Add a value in which whatever cannot be fingerprinted is identified by its class."""
        self._is_lenient = True
        self.add(value)

    def _add_library_settings(self) -> None:
        """Add the settings of the libraries in use, where they differ from the defaults."""
        if not (libraries := rule_triggers.libraries_used(self.trace)):
            return
        for label, value in settings.deciding(libraries).items():
            outer = self._code, self._values, self._is_lenient
            self._code = self._values = self._is_lenient = True  # for a formatter of NumPy's
            with self.parts.labelled(label):
                self._add_all("setting", [label, value])
                self._add_deferred()
            self._code, self._values, self._is_lenient = outer

    def add_items(self, items: list[Any]) -> None:
        try:
            super().add_items(items)
        except RecursionError:
            raise CachepipeError(
                "Cannot make a cache key from the pipe's items, as one is nested too deeply for "
                "Python to walk. Flatten it, or leave it out."
            ) from None

    def _identity(self, value: object) -> Hashable:
        return id(value), self._code, self._is_guessing, bool(self._trail)

    def _alone(self, value: object) -> str:
        if type(value) is str:  # the common case, which needs no walk
            text = value.encode("utf-8", "surrogatepass")
            return hashlib.sha256(b"str %d:%s" % (len(text), text)).hexdigest()[:32]
        if type(value) is int:
            text = b"%x" % value
            return hashlib.sha256(b"int %d:%s" % (len(text), text)).hexdigest()[:32]
        context = (self._identity(value), tuple(self.trace.code))
        if context in self._members:
            digest, trace, _ = self._members[context]
        else:
            other = self._fork()
            other.add(value)
            other._add_choice(value)
            digest, trace = other.hexdigest(), other.trace
            if other._cycles:
                self._note_cycle()
                self._count_walk_of(value)
            elif other._holds_set or other._stream.written >= LARGE:
                self._members[context] = (digest, trace, value)
        self._holds_set = True
        self.trace.names |= trace.names
        self.trace.generators |= trace.generators
        self.trace.calls_hash |= trace.calls_hash
        self.trace.other_libraries |= trace.libraries | trace.other_libraries
        self.trace.modules_in_sets += trace.modules_in_sets
        if not trace.functions:  # otherwise the module is that function's, which named its parts
            self.trace.modules_in_sets += trace.modules
        return digest

    def _fork(self) -> "Fingerprint":
        other = type(self)(code=self._code, values=self._values)
        other.ignored = self.ignored
        other._ancestors, other._trail = self._ancestors, self._trail
        other._is_lenient, other._is_guessing = self._is_lenient, self._is_guessing
        other._members, other._member_walks = self._members, self._member_walks
        other._stream.limit = self._stream.limit
        other.trace.code = dict(self.trace.code)
        return other

    def _count_walk_of(self, member: object) -> None:
        """A set has no order to number its members by, so each path through a cycle is walked."""
        walks = self._member_walks.get(id(member), (0,))[0] + 1
        self._member_walks[id(member)] = (walks, member)
        if walks > _MOST_WALKS_OF_A_MEMBER:
            raise self._refusal(member, "it is in a web of sets whose members refer to each other")

    def _add_extra(self, extra: Extra, has_code: bool) -> None:
        outer = self._code, self._is_guessing
        self._code, self._is_guessing = has_code, self._is_guessing or extra.is_guess
        if extra.kind == "captured":
            self._add_part(extra.name, extra.value, extra.label or None)
        elif extra.kind == "helper":
            had_values, self._values = self._values, False
            self._add_part(extra.name, extra.value)
            self._values = had_values
        elif has_code or (self._values and extra.kind == "definition"):
            with self._inside(extra.name), self.parts.labelled(extra.label):
                self._add_all("extra", [extra.name.rpartition(".")[2], extra.value])
        self._code = outer[0]
        self._add_deferred()
        self._is_guessing = outer[1]

    def _add_array(self, value: Any) -> bool:
        if is_array := super()._add_array(value):
            self._note_libraries_of(value)
            self._note_attributes(value)
        return is_array

    def _note_attributes(self, value: Any) -> None:
        attributes = dict(getattr(value, "__dict__", {}))
        for cls in type(value).__mro__:
            if not is_library(home_of(cls)):
                attributes |= {name: cls for name in vars(cls) if name not in attributes}
        for name in sorted(attributes):
            if not name.startswith("__"):
                # In a list of its own, or equal attributes of two objects would count once.
                self.trace.if_named.append(((name,), Extra(name, [attributes[name]])))

    def _add_keyed(self, value: Any) -> None:
        if self._is_guessing and hasattr(value, "cache"):
            # A pipe's key could take a download, and may be the very key that is being made.
            self._put("pipe")
        else:
            self._add_all("keyed", [value.__cachepipe_key__()])

    def _add_opaque(self, value: object, reason: str) -> None:
        if not self._is_lenient:
            raise self._refusal(value, reason)
        self._add_all("opaque", [type(value)])

    def _add_object(self, value: Any) -> None:
        super()._add_object(value)
        if is_compiled(value):  # its pickle is a bare name, which two libraries may share
            self._mark_library(home_of(value))

    def _recipe(self, value: Any) -> Any:
        if family := rule_triggers.family_of(value):
            from cachepipe.keys.rules.objects import recipe_of

            if recipe := recipe_of(family, value, self.trace):
                return recipe
        recipe = super()._recipe(value)
        if value is self._subject and isinstance(recipe, tuple) and len(recipe) > 2:
            self._attributes = recipe[2]
        return recipe

    def _add_attributes(self, attributes: dict[Any, object]) -> None:
        """Spell a callable object's state as any dict, with a label for each attribute."""
        self._put("dict")
        for item in attributes.items():
            if self._is_ignored(f"self.{item[0]}", item[1]):
                continue
            with self.parts.labelled(variable_label(f"self.{item[0]}", item[1]) or ""):
                self.add(item)
        self._put("end")
