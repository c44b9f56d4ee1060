"""One job of the part "tokens". Arguments: the tool, the folder of inputs, and the job.

Imports, and the caching of the input, are not timed. Starting workers is. Each tool has two.
"""

import itertools
import json
import os
import sys
import sysconfig
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq
import tokenizers

LENGTH, WHOLE_LENGTH, END = 1024, 2048, 50256


def prepare(work: Path) -> list[str]:
    """Save the tokenizer, and return the folders of this Python's source."""
    import transformers

    transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(work)
    return [sysconfig.get_path("stdlib"), str(Path(tokenizers.__file__).parents[1])]


def with_cachepipe(work: Path, job: str) -> Callable[[], Any]:
    import cachepipe

    rows = cachepipe.Pipe([work / f"{job}.parquet"], root=work / "root").download().read_parquet()
    cachepipe.warm(rows := rows.cache("input"), jobs=1)
    tokenizer = tokenizers.Tokenizer.from_file(str(work / "tokenizer.json"))

    def build() -> Any:
        pipe = cachepipe.Pipe(rows)
        if job == "whole":
            pipe = pipe.pack(["input_ids", "labels"], WHOLE_LENGTH, cut=False)
        else:
            pipe = pipe.tokenize(tokenizer).pack("input_ids", LENGTH, separator=END)
        cachepipe.warm(packed := pipe.cache("packed"), jobs=2)
        return packed.to_arrow()

    return build


def loaded(work: Path, job: str) -> Any:
    import datasets

    datasets.disable_progress_bars()
    return datasets.Dataset.from_parquet(str(work / f"{job}.parquet"), cache_dir=str(work / "root"))


def cut(lists: list[list[int]]) -> list[list[int]]:
    ids = list(itertools.chain.from_iterable(lists))
    return [ids[at : at + LENGTH] for at in range(0, len(ids) - LENGTH + 1, LENGTH)]


def with_datasets(work: Path, job: str) -> Callable[[], Any]:
    """One map, with the tokenizer's quickest call, and one thread in each worker."""
    docs, tokenizer = (
        loaded(work, job),
        tokenizers.Tokenizer.from_file(str(work / "tokenizer.json")),
    )
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    def build() -> Any:
        ready = tokenizer.compile() if job == "1.x" else tokenizer

        def pack(texts: list[str]) -> dict[str, Any]:
            if job == "1.x":
                tokenizers.set_max_threads(1)
            encode = ready.encode_batch if job == "1.x" else ready.encode_batch_fast
            return {"input_ids": cut([[*each.ids, END] for each in encode(texts)])}

        options = {"batched": True, "num_proc": 2, "remove_columns": "text"}
        return docs.map(pack, input_columns="text", **options).data

    return build


def with_recipe(work: Path, job: str) -> Callable[[], Any]:
    """Two maps, as in the `run_clm` example of transformers."""
    from transformers import AutoTokenizer

    docs, tokenizer = loaded(work, job), AutoTokenizer.from_pretrained(work)

    def tokenize(batch: Any) -> Any:
        return tokenizer([text + tokenizer.eos_token for text in batch["text"]], verbose=False)

    def group_texts(batch: Any) -> dict[str, Any]:
        return {name: cut(lists) for name, lists in batch.items()}

    def build() -> Any:
        ids = docs.map(tokenize, batched=True, num_proc=2, remove_columns="text")
        return ids.map(group_texts, batched=True, num_proc=2).data

    return build


def with_trl(work: Path, job: str) -> Callable[[], Any]:
    from trl import pack_dataset

    examples = loaded(work, job)
    return lambda: pack_dataset(examples, WHOLE_LENGTH).data


def timed(tool: str, work: Path, job: str) -> dict[str, float]:
    build = globals()[f"with_{tool}"](work, job)
    os.sync()  # so that nobody pays for the writes before
    started, cpu = time.perf_counter(), sum(os.times()[:4])
    rows = build()["input_ids"]
    wall, cpu = time.perf_counter() - started, sum(os.times()[:4]) - cpu
    ids = pc.list_flatten(rows)
    check = (
        pc.sum(ids).as_py() if job == "whole" else zlib.crc32(str(rows[:50].to_pylist()).encode())
    )
    return {
        "wall": wall,
        "cpu": cpu,
        "ids": len(ids),
        "check": check,
        "bytes": pq.read_table(work / f"{job}.parquet").nbytes,
        "waste": 1 - len(ids) / len(rows) / (WHOLE_LENGTH if job == "whole" else LENGTH),
    }


if __name__ == "__main__":
    tool, folder, *job = sys.argv[1:]
    result = prepare(Path(folder)) if tool == "prepare" else timed(tool, Path(folder), *job)
    print("\n" + json.dumps(result))
