"""From a dataset's facts and recipe to a function with torchtext's signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, cast, overload

from cachepipe.datasets.facts import Facts
from cachepipe.datasets.identity import Identity
from cachepipe.datasets.request import AnyPath, Request, Sources
from cachepipe.errors import did_you_mean
from cachepipe.keys.rule_triggers import IDENTITY_ATTRIBUTE
from cachepipe.pipe import Dataset, Pipe

PipeFactory = Callable[..., Pipe]  # takes a Request, and the dataset's own arguments as keywords

_ARGUMENTS = {
    "root": "The cache's folder. The default is `CACHEPIPE_ROOT`.",
    "split": "One name gives a dataset, and a tuple of names a tuple of datasets.",
    "language_code": 'The language, such as "de".',
    "language_pair": "The source's language and the target's.",
    "style": '"torchtext" joins highlights by a space, and "huggingface" by a newline.',
    "valid_set": 'Which set is the split "valid": "dev2010", or "tst2010" to "tst2014".',
    "test_set": 'Which of those is the split "test".',
    "sources": "Other places for its files, by name. A `Source` with a digest is other data.",
    "sample": "True gives a few invented rows, with no network.",
}


class Constructor(Protocol):
    """One split's name gives a dataset, and a tuple of names a tuple of datasets."""

    __name__: str
    facts: Facts

    @overload
    def __call__(self, root: AnyPath | None, split: str, *args: Any, **kwargs: Any) -> Dataset: ...
    @overload
    def __call__(self, root: AnyPath | None = None, *, split: str, **kwargs: Any) -> Dataset: ...
    @overload
    def __call__(
        self,
        root: AnyPath | None = None,
        split: tuple[str, ...] | list[str] = ...,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[Dataset, ...]: ...


class UnsplitConstructor(Protocol):
    __name__: str
    facts: Facts

    def __call__(self, root: AnyPath | None = None, *args: Any, **kwargs: Any) -> Dataset: ...


def constructor(facts: Facts, recipe: PipeFactory) -> Constructor:
    return cast(Constructor, _function(facts, recipe))


def unsplit_constructor(facts: Facts, recipe: PipeFactory) -> UnsplitConstructor:
    return cast(UnsplitConstructor, _function(facts._replace(takes_split=False), recipe))


def choose(argument: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a value that is not among the choices, and offer the nearest that is."""
    if value not in choices:
        raise ValueError(f"There is no {argument} {value!r}. {did_you_mean(str(value), choices)}")


def _function(facts: Facts, recipe: PipeFactory) -> Callable[..., Dataset | tuple[Dataset, ...]]:
    signature = _signature(facts, recipe)

    def construct(*args: Any, **kwargs: Any) -> Dataset | tuple[Dataset, ...]:
        if unknown := sorted(kwargs.keys() - signature.parameters.keys()):
            hint = did_you_mean(unknown[0], signature.parameters)
            raise TypeError(f"{facts.name}() has no argument {unknown[0]!r}. {hint}")
        if (
            facts.takes_split
            and len(args) == 1
            and args[0] in facts.splits
            and "split" not in kwargs
        ):
            raise ValueError(
                f"{facts.name}'s first argument is the cache's folder. Write split={args[0]!r} "
                f"for that split, or root={args[0]!r} for a folder of that name."
            )
        return datasets(**signature.bind(*args, **kwargs).arguments)

    def datasets(
        root: AnyPath | None = None,
        split: str | Sequence[str] = facts.splits if facts.takes_split else facts.splits[0],
        sources: Sources | None = None,
        sample: bool = False,
        **own: Any,
    ) -> Dataset | tuple[Dataset, ...]:
        if not isinstance(split, str | tuple | list):
            raise TypeError(f"split is a name or a tuple of names, not {split!r}.")
        if not isinstance(sources, Mapping | None):
            raise TypeError(f"sources is a dict such as {{{facts.files[0].name!r}: path}}.")
        if not isinstance(sample, bool):
            raise TypeError(f"sample is True or False, not {sample!r}.")

        def one(name: str) -> Dataset:
            choose(f"{facts.name} split", name, facts.splits)
            request = Request(facts, name, root, sources or {}, sample)
            return request.cache(recipe(request, **own))

        return one(split) if isinstance(split, str) else tuple(map(one, split))

    construct.__name__ = construct.__qualname__ = facts.name
    construct.__module__ = "cachepipe.datasets"
    construct.__doc__ = _docstring(facts, signature)
    construct.__dict__.update(facts=facts, __signature__=signature)
    setattr(construct, IDENTITY_ATTRIBUTE, Identity(construct, facts, recipe))
    return construct


def _docstring(facts: Facts, signature: inspect.Signature) -> str:
    split = f'split="{facts.splits[0]}", ' if facts.takes_split else ""
    lines = [
        f"{facts.summary}.",
        "",
        f"It is built or opened on first use. The data comes from <{facts.homepage}>.",
        "",
        "Args:",
        *(f"    {name}: {_ARGUMENTS[name]}" for name in signature.parameters),
        "",
        "Example:",
        f"    >>> {facts.name}({split}sample=True).columns",
        f"    {facts.columns_of(facts.splits[0])}",
    ]
    return "\n".join(lines)


def _signature(facts: Facts, recipe: PipeFactory) -> inspect.Signature:
    def parameter(name: str, default: object, keyword_only: bool = False) -> inspect.Parameter:
        kinds = inspect.Parameter
        kind = kinds.KEYWORD_ONLY if keyword_only else kinds.POSITIONAL_OR_KEYWORD
        return inspect.Parameter(name, kind, default=default)

    own = getattr(recipe, "__kwdefaults__", None) or {}
    return inspect.Signature(
        [
            parameter("root", None),
            *([parameter("split", facts.splits)] if facts.takes_split else []),
            *(parameter(name, default) for name, default in own.items()),
            parameter("sources", None, keyword_only=True),
            parameter("sample", False, keyword_only=True),
        ]
    )
