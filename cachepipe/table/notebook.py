"""The first rows of a view as an HTML table. All that comes from the data is escaped."""

import base64
import html
import io
import itertools
from typing import Any

import pyarrow as pa

from cachepipe.arrow.cast import brief
from cachepipe.arrow.encode import KnownRows
from cachepipe.arrow.labels import names_in
from cachepipe.errors import printable_lines
from cachepipe.table.display import cut_mark, is_pillow_image, kind_of, leaves, shown
from cachepipe.table.mapping import named_fields
from cachepipe.table.parts import Step
from cachepipe.table.selection import named_values
from cachepipe.table.view import View

_ROWS, _COLUMNS, _CHARACTERS, _LINES = 5, 40, 200, 8
_IMAGES, _LEAVES = 4, 1000  # shown in one cell, and looked through for them
_PIXELS = 128
# A notebook saves what it shows. So a larger image is shrunk, or without Pillow may be left out.
_SMALL_IMAGE_BYTES, _LARGEST_IMAGE_BYTES = 2**15, 2**20

# Styles are inline, as notebooks strip style sheets or let them leak into other cells.
_CELL = "text-align:left;vertical-align:top;padding:4px 8px"
_TEXT = "white-space:pre-wrap;overflow-wrap:break-word;width:max-content;max-width:26em"
_FAINT = "opacity:.6;font-weight:normal"


def first_rows(view: View, name: str | None) -> str:
    count = min(len(view), _ROWS)
    schema = view.known_schema
    kinds = {field.name: brief(field.type) for field in schema or ()}
    if view.known_names and len(view.known_names) > _COLUMNS:
        view = view.map((Step.selecting(view.known_names[:_COLUMNS]),))
    first = view.known_rows(range(count)) if count else KnownRows([], None, {})
    rows = [named_values(row, first.names) for row in first]
    fields = named_fields(first) if count else {}
    names = list(dict.fromkeys(itertools.chain(kinds, *rows)))
    listed = names[:_COLUMNS]
    header = (_text(_cut(str(n))) + _text(kinds.get(n, ""), _FAINT) for n in listed)
    lines = [_line("th", ["", *header])]
    for number, row in enumerate(rows):
        cells = (_cell(row[n], fields.get(n)) if n in row else "" for n in listed)
        lines.append(_line("td", [_text(str(number), _FAINT), *cells]))
    facts = [_counted(len(view), count, "row"), _counted(len(names), len(listed), "column")]
    caption = _text(f"{name + ': ' if name else ''}{', '.join(facts)}")
    table = f"<table><thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>"
    return _output(caption + table)


def not_built(summary: str) -> str:
    advice = "It is not built. len(ds) builds it, and Pipe(ds).head() gives rows with no build."
    return _output(f"<div>{_escaped(summary)}</div><div style='{_FAINT}'>{advice}</div>")


def _output(content: str) -> str:
    """The classes keep MathJax from taking text between dollar signs for a formula."""
    return f"<div class='tex2jax_ignore mathjax_ignore' style='overflow-x:auto'>{content}</div>"


def _counted(count: int, listed: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}" + (
        f" ({listed} shown)" if listed < count else ""
    )


def _line(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag} style='{_CELL}'>{cell}</{tag}>" for cell in cells) + "</tr>"


def _escaped(text: str) -> str:
    return html.escape(printable_lines(text))


def _text(text: str, style: str = "") -> str:
    return f"<div style='{_TEXT};{style}'>{_escaped(text)}</div>"


def _cell(value: Any, field: pa.Field | None) -> str:
    if isinstance(value, str):
        return _text(_cut(value))
    labels = (None if field is None else names_in(field)) or ()
    if type(value) is int and 0 <= value < len(labels):
        return _text(f"{value} ({_cut(str(labels[value]))})")
    found = (_image(leaf) for _, leaf in itertools.islice(leaves(value), _LEAVES))
    images = "".join(itertools.islice(filter(None, found), _IMAGES))
    return images + _text(shown(value, _CHARACTERS), _FAINT if images or value is None else "")


def _cut(text: str) -> str:
    kept = "\n".join(text[:_CHARACTERS].split("\n")[:_LINES])
    return text if kept == text else kept + cut_mark(text)


def _image(value: Any) -> str | None:
    """Only the row's own bytes are shown. No path or URL in the data is followed."""
    kind = kind_of(value if isinstance(value, bytes) else b"")
    data = value if kind.is_image else None
    if is_pillow_image(value) or kind.name == "TIFF" or (data and len(data) > _SMALL_IMAGE_BYTES):
        data = _thumbnail(value) or data
    if data is None or len(data) > _LARGEST_IMAGE_BYTES:
        return None
    source = f"data:image/{kind_of(data).name.lower()};base64,{base64.b64encode(data).decode()}"
    style = f"max-width:{_PIXELS}px;max-height:{_PIXELS}px;margin:0 4px 2px 0"
    return f"<img src='{source}' alt='' style='{style}'>"


def _thumbnail(value: Any) -> bytes | None:
    try:
        from PIL import Image, ImageOps

        image: Any = Image.open(io.BytesIO(value)) if isinstance(value, bytes) else value.copy()
        image.thumbnail((_PIXELS, _PIXELS))
        image = ImageOps.exif_transpose(image)
        has_alpha = image.mode in ("RGBA", "LA", "P")
        image.convert("RGBA" if has_alpha else "RGB").save(
            file := io.BytesIO(), "PNG" if has_alpha else "JPEG"
        )
    except Exception:  # Pillow is absent, or the image is damaged. The cell still has its summary.
        return None
    return file.getvalue()
