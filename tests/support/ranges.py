"""Ranges at a small scale, and a route that makes sure they are used."""

import re
import threading

from cachepipe.remote import reading
from cachepipe.sources.net import attempt, http, ranges
from tests.support.server import etag_of

SMALL = [
    (attempt, "LARGE_BYTES", 2**17),
    (reading, "LARGE_BYTES", 2**17),
    (ranges, "_SMALLEST_BYTES", 2**14),
    (ranges, "_LAG_SECONDS", -1),
    (http, "_LARGEST_RANGE", 2**15),
]


def small_ranges(monkeypatch):
    for module, name, value in SMALL:
        monkeypatch.setattr(module, name, value)


def asked(request):
    """Return the start and the end of a request's range. An open end is None."""
    span = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
    return span and (int(span[1]), int(span[2]) + 1 if span[2] else None)


class Ranged:
    """A route whose first reply waits for the trial range, as loopback would otherwise outrun it.

    `answer(handler, start, end)` answers the ranges, and `trial` the first of them.
    """

    def __init__(self, data, answer=None, *, trial=None, headers=None):
        def well(handler, *span):
            handler.send_file(data, headers=headers)

        self._data, self._well, self._answer, self._trial = (
            data,
            well,
            answer or well,
            trial or well,
        )
        self._headers = {"ETag": etag_of(data), "Content-Length": len(data), **(headers or {})}
        self._is_first, self._was_tried, self._is_split = True, threading.Event(), threading.Event()
        self._expects_split = trial is None
        self.ranges, self.open_ranges = [], set()

    def __call__(self, handler):
        start, end = asked(handler) or (0, None)
        if end is None and self._is_first:
            self._is_first = False
            self._send_first(handler)
        elif end is None:
            self._well(handler)
        elif not self._was_tried.is_set():
            self._was_tried.set()
            self._trial(handler, start, end)
        else:
            self.ranges.append((start, end))
            self.open_ranges.add(start)
            self._is_split.set()
            self._answer(handler, start, end)

    def _send_first(self, handler):
        handler.reply(200, self._data[:1000], self._headers)
        assert self._was_tried.wait(60)
        self._is_split.wait(60 if self._expects_split else 0.05)
        handler.wfile.write(self._data[1000:])
