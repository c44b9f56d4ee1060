"""A class's own annotations, which Python 3.14 and later evaluate only on demand (PEP 649)."""

import sys
import typing
from collections.abc import Iterator, Mapping

ANNOTATE = "__annotate_func__"  # the member that evaluates them
_EVALUATED = "__annotations_cache__"


def are_deferred(cls: type) -> bool:
    return bool(vars(cls).get(ANNOTATE) or vars(cls).get(_EVALUATED))


def annotations_of(cls: type) -> Mapping[str, object]:
    """A name that is not defined, as under `if TYPE_CHECKING`, comes as a `ForwardRef`."""
    if sys.version_info >= (3, 14) and are_deferred(cls):
        import annotationlib

        if evaluated := vars(cls).get(_EVALUATED):
            return dict(evaluated)
        try:
            # Not get_annotations, which stores its result in the class and so changes it.
            annotate, form = vars(cls)[ANNOTATE], annotationlib.Format.FORWARDREF
            return annotationlib.call_annotate_function(annotate, form, owner=cls)
        except Exception:  # as from `list[1 / 0]`. No code can act on these annotations either
            return {}
    annotations = vars(cls).get("__annotations__")  # a descriptor, in a compiled class
    return annotations if isinstance(annotations, dict) else {}


def type_names(cls: type) -> Iterator[tuple[str, str]]:
    """Annotations are data to dataclasses and their like. A `repr` could hold an address."""
    for name, kind in annotations_of(cls).items():
        if isinstance(kind, typing.ForwardRef) and are_deferred(cls):
            kind = kind.__forward_arg__
        yield name, kind if isinstance(kind, str) else getattr(kind, "__name__", "")
