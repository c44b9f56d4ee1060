import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cachepipe.datasets.stories import WHITESPACE, parse_stories
from cachepipe.errors import CachepipeError


def line_by_line(story, separator):
    article, highlights = [], []
    section = article
    for line in filter(None, map(str.strip, story.split("\n"))):
        if line.startswith("@highlight"):
            section = highlights
        elif "@highlight" in line or line[-1] in ".!?'`\")\u2019\u201d":
            section.append(line)
        else:
            section.append(line + " .")
    return {"article": " ".join(article), "abstract": separator.join(highlights)}


# Characters that share their first or last bytes with a space or a closing quote.
LOOKALIKES = "\0\x84\xa1\xe0\u0145\u1681\u200b\u2018\u201c\u2060\u3001\u3019\U00012019\ufeff"
fragments = st.one_of(
    st.sampled_from(["\n", "\n\n", "\r\n", "@highlight", "\n@highlight\n", "@highligh", "@", "a"]),
    st.sampled_from(WHITESPACE),
    st.text(WHITESPACE.replace("\n", ""), min_size=4, max_size=9),
    st.sampled_from(".!?'`\")\u2019\u201d,"),
    st.sampled_from(LOOKALIKES),
    st.characters(codec="utf-8"),
)


@settings(max_examples=400)
@given(st.lists(st.lists(fragments, max_size=25).map("".join), max_size=5), st.sampled_from(" \n"))
@example(["", "@", " ", "@highlight", "a"], "\n")
@example([f"{c}a{c}\n{c}\n{c * 9}@highlight\nb.{c * 9}" for c in WHITESPACE + LOOKALIKES], " ")
def test_equals_a_line_by_line_parser(stories, separator):
    batch = parse_stories([story.encode() for story in stories], [], separator)
    batch.validate(full=True)
    assert batch.to_pylist() == [line_by_line(story, separator) for story in stories]


def test_whitespace_is_what_python_strips():
    assert "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1)))) == WHITESPACE


@pytest.mark.parametrize("bad", [b"caf\xe9", b"\xe2\x80", b"\xed\xa0\x80", b"@highlight \xff"])
def test_a_story_that_is_not_utf8_is_named(bad):
    with pytest.raises(CachepipeError, match=r"b\.story is not valid UTF-8"):
        parse_stories([b"fine", bad, b"\x99fine"], ["a.story", "b.story", "c.story"], " ")
