"""The table that a notebook shows."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest

from cachepipe import Dataset, Pipe

HOSTILE = "</table><script>alert('x')</script><img src=x onerror=\"y\">&amp;"


class Page(HTMLParser):
    def __init__(self, dataset):
        super().__init__()
        self.tags, self.images, self.text = set(), [], []
        self.feed(source := dataset._repr_html_())
        self.size = len(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.images += [value for name, value in attributes if name == "src"]

    def handle_data(self, data):
        self.text.append(data)


def test_names_values_and_labels_stay_text():
    row = {HOSTILE: HOSTILE, "nested": {HOSTILE: [HOSTILE]}, "label": HOSTILE, "odd": "\x1b\u202e"}
    ds = Pipe([row]).cache(HOSTILE)
    len(ds)
    for page in Page(ds), Page(ds.map(dict)), Page(ds.encode_labels("label")):
        assert page.tags == {"div", "table", "thead", "tbody", "tr", "th", "td"}
        assert page.text.count(HOSTILE) >= 2 and r"\x1b\u202e" in page.text
    assert f"0 ({HOSTILE})" in page.text


def test_a_cold_dataset_is_not_built_and_a_warm_one_is_shown(root):
    def make():
        return Pipe([("rain", 1)]).cache("words", columns=("word", "n"))

    assert "table" not in Page(make().drop_columns("n")).tags and not root.exists()
    len(make())
    assert Page(make().drop_columns("n")).text == [
        "words: 1 row, 1 column",
        "word",
        "string",
        "0",
        "rain",
    ]


def test_the_size_does_not_follow_the_data():
    wide = {f"c{n}": ["x" * 10**4] * 9 for n in range(100)}
    page = Page(Dataset.from_arrays(ids=[list(range(10**4))] * 9, **wide))
    assert page.size < 100_000 and page.text[0] == "9 rows (5 shown), 101 columns (40 shown)"
    assert "x" * 200 + "... (10,000 characters)" in page.text
    assert Page(Dataset.from_arrays(n=[1]).map(str)[:0]).text == ["0 rows, 0 columns"]


def test_images_are_shown_small_and_only_from_their_bytes():
    pillow = pytest.importorskip("PIL.Image")
    noise = pillow.fromarray(np.random.default_rng(0).integers(0, 255, (300, 600, 3), "u1"))
    noise.save(file := io.BytesIO(), "PNG")
    files = [file.getvalue(), None, b"<svg onload='alert(1)'/>" * 9]
    ds = Dataset.from_arrays(image=[{"bytes": data, "path": "http://a/b.png"} for data in files])
    decoded = ds[:1].map(lambda row: pillow.open(io.BytesIO(row[0]["bytes"])))
    noise.save(tiff := io.BytesIO(), "TIFF")  # which browsers do not show
    for view in ds, decoded, Dataset.from_arrays(scan=[tiff.getvalue()]):
        (source,) = Page(view).images
        shown = pillow.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        assert shown.size == (128, 64)
