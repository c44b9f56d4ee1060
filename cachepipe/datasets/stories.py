"""CNN/DailyMail's story files to articles and abstracts, a batch at a time.

Each line is stripped, and dropped if blank. Lines before the first that starts with "@highlight"
are the article, and the others after it are the abstract. A line gains " ." unless it holds
"@highlight" or ends as a sentence does.

All of that shows in a line's first and last bytes, so the text is never split or decoded.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cachepipe.arrow.buffers import interleave, is_utf8, join_pieces
from cachepipe.arrow.types import Array
from cachepipe.errors import CachepipeError

WHITESPACE = (
    "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007"
    "\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000"
)
_SENTENCE_ENDS = ".!?'`\")\u2019\u201d"
_MARKER = b"@highlight"
_MARGIN = b"\n" * len(_MARKER)  # lets any line's edge be read without a bounds check
_STRIP_ROUNDS = 4


class _Characters:
    """Finds any of some characters at many positions of valid UTF-8 at once."""

    def __init__(self, characters: Iterable[str], *, backwards: bool) -> None:
        self._backwards = backwards
        spellings = sorted(c.encode()[:: -1 if backwards else 1] for c in characters)
        self._by_first_byte = np.zeros(256, np.int64)  # -1 where more bytes must tell
        # Read as a number, the four bytes that start with one spelling fill one range.
        edges, widths = [], [0]
        for spelling in spellings:
            self._by_first_byte[spelling[0]] = 1 if len(spelling) == 1 else -1
            low = int.from_bytes(spelling.ljust(4, b"\0"))
            edges += [low, low + 256 ** (4 - len(spelling))]
            widths += [len(spelling), 0]
        self._edges, self._widths = np.array(edges, np.uint32), np.array(widths, np.int64)

    def widths(self, data: NDArray[np.uint8], at: Array) -> Array:
        """Return the size of the character that starts at each position (or ends there), or 0."""
        widths = self._by_first_byte.take(data.take(at - 1 if self._backwards else at))
        unsure = (widths < 0).nonzero()[0]
        if len(unsure):
            if self._backwards:
                words = _windows(data, "<u4")[at[unsure] - 4]
            else:
                words = _windows(data, ">u4")[at[unsure]]
            widths[unsure] = self._widths[self._edges.searchsorted(words, "right")]
        return widths


_LEADING_SPACE = _Characters(WHITESPACE, backwards=False)
_TRAILING_SPACE = _Characters(WHITESPACE, backwards=True)
_SENTENCE_END = _Characters(_SENTENCE_ENDS, backwards=True)


def parse_stories(
    stories: Sequence[bytes | memoryview], names: Iterable[str], highlight_separator: str
) -> pa.RecordBatch:
    """Return each story's article and abstract. `names` serve errors only."""
    # What may follow a line comes last in the buffer, to be picked like any other piece.
    joint = highlight_separator.encode()
    suffixes = [b"", b" .", b" ", b" . ", b"", b" .", joint, b" ." + joint]
    text = b"\n".join([_MARGIN, *stories, _MARGIN + b"".join(suffixes)])
    if not is_utf8(text):
        raise _undecodable(stories, names)
    suffix_cuts = np.cumsum([len(text) - sum(map(len, suffixes)), *map(len, suffixes)])
    data = np.frombuffer(text, np.uint8, suffix_cuts[0])

    starts, ends, mentions = _scan(data)
    starts, ends = _strip(data, starts, ends)
    unfinished = _SENTENCE_END.widths(data, ends) == 0
    mentioning = starts.searchsorted(mentions, "right") - 1
    unfinished[mentioning] = False
    markers = mentioning[starts[mentioning] == mentions]

    story_starts = (np.fromiter(map(len, [_MARGIN, *stories]), np.int64) + 1).cumsum()
    first_lines = starts.searchsorted(story_starts)
    next_markers = np.append(markers, len(starts))[markers.searchsorted(first_lines[:-1])]
    article_ends = np.minimum(next_markers, first_lines[1:])
    in_article = np.arange(len(starts)) < article_ends.repeat(np.diff(first_lines))
    in_abstract = ~in_article
    in_abstract[markers] = False

    cuts = np.concatenate([interleave(starts, ends), suffix_cuts])
    columns = []
    for wanted, first_suffix in (in_article, 2 * len(starts)), (in_abstract, 2 * len(starts) + 4):
        lines = wanted.nonzero()[0]
        firsts = lines.searchsorted(first_lines)
        continued = np.full(len(lines) + 1, 2)
        continued[firsts] = 0
        suffix = first_suffix + continued[1:] + unfinished[lines]
        columns.append(join_pieces(text, cuts, interleave(2 * lines, suffix), 2 * firsts))
    return pa.RecordBatch.from_arrays(columns, ["article", "abstract"])


def _scan(data: NDArray[np.uint8]) -> tuple[Array, Array, Array]:
    """Return where the lines that are not empty start and end, and where the marker occurs."""
    notable = data == ord("\n")
    notable |= data == _MARKER[0]
    found = notable.nonzero()[0]
    is_break = data.take(found) == ord("\n")
    breaks, signs = found[is_break], found[~is_break]
    filled = (np.diff(breaks) > 1).nonzero()[0]
    mentions = signs[_windows(data, f"S{len(_MARKER)}")[signs] == _MARKER]
    return breaks[filled] + 1, breaks[filled + 1], mentions


def _strip(data: NDArray[np.uint8], starts: Array, ends: Array) -> tuple[Array, Array]:
    """Move each line's edges as `str.strip` would, and drop the lines that vanish."""
    for edges, space, step in (ends, _TRAILING_SPACE, -1), (starts, _LEADING_SPACE, 1):
        widths = space.widths(data, edges)
        lines = (widths > 0).nonzero()[0]
        widths = widths[lines]
        for _ in range(_STRIP_ROUNDS):
            if not len(lines):
                break
            edges[lines] += step * widths
            widths = space.widths(data, edges[lines])
            more = (widths > 0) & (starts[lines] < ends[lines])
            lines, widths = lines[more], widths[more]
        for line in lines.tolist():  # long runs are rare, and would each take many rounds
            text = data[starts[line] : ends[line]].tobytes().decode()
            kept = text.lstrip() if step > 0 else text.rstrip()
            edges[line] += step * (len(text.encode()) - len(kept.encode()))
    filled = starts < ends
    return starts[filled], ends[filled]


def _windows(data: NDArray[np.uint8], dtype: str) -> NDArray[np.generic]:
    """View `data` so that item n is the value of `dtype` that starts at byte n."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))


def _undecodable(stories: Sequence[bytes | memoryview], names: Iterable[str]) -> CachepipeError:
    name = next(name for story, name in zip(stories, names, strict=True) if not is_utf8(story))
    return CachepipeError(
        f"The story {name} is not valid UTF-8, the encoding of CNN/DailyMail. "
        "Save it as UTF-8 and pack the archive again."
    )
