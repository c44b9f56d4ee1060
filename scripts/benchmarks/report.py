"""What the parts' tables share: units, Markdown, and comparisons with a target."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


def seconds(time: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if time >= 0.1 * size:
            return f"{float(f'{time / size:.3g}'):g} {unit}"
    return f"{float(f'{time * 1e6:.3g}'):g} µs"


def size(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e7 else f"{count / 1e3:,.0f} kB"


SHOW = {"seconds": seconds, "bytes": size, "count": "{:,.0f}".format}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


class Headline(NamedTuple):
    """Our figure for a job beside another's. `most` is the highest ratio that meets the target."""

    job: str
    ours: float
    peer: str
    theirs: float
    most: float | None = None
    unit: str = "seconds"

    def cells(self) -> list[str]:
        ratio, show = self.ours / self.theirs, SHOW[self.unit]
        target = "" if self.most is None else f"{self.most:.3g}, {verdict(ratio <= self.most)}"
        shown = f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"
        return [self.job, show(self.ours), self.peer, show(self.theirs), shown, target]


def beside_fastest(
    job: str, ours: float, peers: Mapping[str, float], most: float | None = None
) -> Headline:
    fastest = min(peers, key=peers.__getitem__)
    return Headline(job, ours, fastest, peers[fastest], most)


def headline_table(headlines: Iterable[Headline]) -> str:
    header = ["Job", "cachepipe", "Fastest peer, or yardstick", "Its figure", "Ratio", "At most"]
    return table(header, (each.cells() for each in headlines))
