"""CNN/DailyMail: two archives of stories, and a list of URLs for each split."""

import hashlib
from collections.abc import Iterable
from functools import partial
from typing import Any

from cachepipe.datasets.constructor import choose, constructor
from cachepipe.datasets.facts import Facts, file_at, on_drive
from cachepipe.datasets.request import Request
from cachepipe.keys import versioned
from cachepipe.pipe import Manifest, Pipe

_STORIES = "https://huggingface.co/datasets/abisee/cnn_dailymail/resolve/11343c3752184397d56efc19a8a7cceb68089318/data"
_LISTS = "https://raw.githubusercontent.com/abisee/cnn-dailymail/b15ad0a2db0d407a84b8ca9b5731e1f1c4bd24b9/url_lists"

_ARCHIVES = (
    file_at(
        f"{_STORIES}/cnn_stories.tgz",
        "sha256:e8fbc0027e54e0a916abd9c969eb35f708ed1467d7ef4e3b17a56739d65cb200",
        158_577_824,
        on_drive("0BwmD_VLjROrfTHk4NFg2SndKcjQ"),
    ),
    file_at(
        f"{_STORIES}/dailymail_stories.tgz",
        "sha256:ad69010002210b7c406718248ee66e65868b9f6820f163aa966369878d14147e",
        375_893_739,
        on_drive("0BwmD_VLjROrfM1BxdkxVaTY2bWs"),
    ),
)
_URL_LISTS = {
    "train": file_at(
        f"{_LISTS}/all_train.txt",
        "sha256:a5cee49f3a6c862c26ce29308236d2a99625ab6c86a43be22d5206b2790d8029",
        46_424_688,
    ),
    "val": file_at(
        f"{_LISTS}/all_val.txt",
        "sha256:81887e982b045083409c6ee838aede8ff4b97291605bcfb21bffc456a16991db",
        2_433_674,
    ),
    "test": file_at(
        f"{_LISTS}/all_test.txt",
        "sha256:c4f5efb5ec2126430a5c156efbd13d0e9c4cb490169e552c38b4a51981a009bd",
        2_109_547,
    ),
}
_HUGGINGFACE_ROWS = {"train": 287_113, "val": 13_368, "test": 11_490}
_BATCH_SIZE = 512  # about 2 MB of text: fewer cost more in calls, and more outgrow the CPU's cache


@versioned("cnndm.story_path", 1)
def story_path(member: str) -> str | None:
    return member.rpartition("/")[2] if member.endswith(".story") else None


@versioned("cnndm.story_name", 1)
def story_name(url: str) -> str:
    return hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest() + ".story"


@versioned("cnndm.parse", 1)
def parse(highlight_separator: str, stories: Iterable[Any]) -> Any:
    from cachepipe.datasets.stories import parse_stories
    from cachepipe.extraction.members import contents_of

    names = (story.name for story in stories)
    return parse_stories(contents_of(stories), names, highlight_separator)


@versioned("cnndm.is_complete", 1)
def is_complete(row: dict[str, str]) -> bool:
    return bool(row["article"] and row["abstract"])


def _summaries(request: Request, *, style: str = "torchtext") -> Pipe:
    choose("style", style, ("torchtext", "huggingface"))
    separator = " " if style == "torchtext" else "\n"
    rows = (
        request.download(*_ARCHIVES)
        .extract(story_path)
        .filter_by_manifest(Manifest(request.source(_URL_LISTS[request.split]), name_fn=story_name))
        .map(partial(parse, separator), batch_size=_BATCH_SIZE, parallel=True)
    )
    if style == "torchtext":
        return rows
    request.rows, request.variant = _HUGGINGFACE_ROWS[request.split], (style,)
    return rows.filter(is_complete, parallel=True)


CNNDM = constructor(
    Facts(
        "CNNDM",
        "News articles from CNN and the Daily Mail, with their highlights",
        "https://github.com/abisee/cnn-dailymail",
        ("article", "abstract"),
        {"train": 287_227, "val": 13_368, "test": 11_490},
        (*_ARCHIVES, *_URL_LISTS.values()),
    ),
    _summaries,
)
