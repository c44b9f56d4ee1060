"""Bad items, `fetch`, calls in flight and numbered workers, on nodes with roots of their own."""

import json

import pytest

from tests.support.files import run_python
from tests.support.services import ray_cluster

pytest.importorskip("ray")

BUILD = """
import json, sys, cachepipe

address, retry, *urls = sys.argv[1:]

async def number(row):
    return int(row["data"])

rows = cachepipe.Pipe(urls).download().read_jsonl().fetch("url").map(number)
ds = rows.map(lambda n: 60 // n, parallel=2).cache("x", max_errors=0.9)
options = {"ray": address, "keep": "nothing"} if address else {}
cachepipe.warm(ds, retry=bool(retry), **options)
ds = cachepipe.Dataset.from_cache("x") if address else ds
print(json.dumps([list(ds), [[e["where"], e["error"]] for e in ds.errors], ds.info["key"]]))
"""


@pytest.mark.slow
def test_a_cluster_gives_the_rows_errors_and_key_of_a_local_build(server, tmp_path):
    def table(name, *files):
        lines = (json.dumps({"url": f"{server.url}/{file}"}) if file else "{" for file in files)
        return server.add(name, "\n".join(lines).encode())

    for text in "0", "1", "2", "text":
        server.add(text, text.encode())
    urls = [table("a", "1", "late", "0"), f"{server.url}/dead", table("b", None, "text", "2")]
    with ray_cluster([tmp_path / "node-a", tmp_path / "node-b"]) as (address, settings):

        def built(retry):
            team = settings | {"CACHEPIPE_REMOTE": str(tmp_path / "team")}
            local = {"CACHEPIPE_ROOT": str(tmp_path / "local")}
            on_ray, here = (
                json.loads(run_python(BUILD, where, retry, *urls, env=env).splitlines()[-1])
                for where, env in ((address, team), ("", local))
            )
            assert on_ray == here
            return here[0], len(here[1])

        assert built("") == ([60, 30], 5)
        server.add("late", b"3")
        assert built("retry") == ([60, 20, 30], 4)
