"""One job on a corpus that is cached already. Arguments: tool, job, the corpus's folder, root.

Each tool has two workers. `datasets` dedupes by hashing in a batched map and filtering on the first
of each hash, and packs each batch by itself, as its documentation's `group_texts` does.
"""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import tokenizers
import xxhash

LENGTH, SEPARATOR = 1024, 0


def with_cachepipe(job: str, files: list[str], root: str, tokenizer: Any) -> int:
    from cachepipe import Pipe, warm

    result = docs = Pipe(files, root=root).download().read_parquet().cache("docs")
    if job == "unique":
        result = Pipe(docs).unique("text").cache("unique")
    elif job == "pack":
        result = (
            Pipe(docs)
            .tokenize(tokenizer, into="ids")
            .pack("ids", LENGTH, separator=SEPARATOR)
            .cache("blocks")
        )
    return warm(result, jobs=2)[0].rows


def with_datasets(job: str, files: list[str], root: str, tokenizer: Any) -> int:
    import datasets
    import numpy as np

    def digest(texts: list[str]) -> dict[str, Any]:
        return {"hash": [xxhash.xxh3_128_digest(text.encode()) for text in texts]}

    def pack(texts: list[str]) -> dict[str, Any]:
        lists = ([*tokenizer.encode(text).ids, SEPARATOR] for text in texts)
        ids = list(itertools.chain.from_iterable(lists))
        return {"ids": [ids[at : at + LENGTH] for at in range(0, len(ids) - LENGTH + 1, LENGTH)]}

    datasets.disable_progress_bars()
    docs = datasets.load_dataset("parquet", data_files=files, split="train", cache_dir=root)
    options = {"batched": True, "num_proc": 2, "remove_columns": docs.column_names}
    if job == "unique":
        hashes = docs.map(digest, input_columns="text", **options).data["hash"].to_pylist()
        first = np.sort(np.unique(np.array(hashes, "S16"), return_index=True)[1])
        return len(docs.select(first).flatten_indices(num_proc=2))
    if job == "pack":
        features = datasets.Features({"ids": datasets.List(datasets.Value("int32"))})
        return len(docs.map(pack, input_columns="text", features=features, **options))
    return len(docs)


if __name__ == "__main__":
    tool, job, folder, root = sys.argv[1:]
    tokenizer = tokenizers.Tokenizer.from_file(Path(folder, "tokenizer.json")).compile()
    parquet = sorted(map(str, Path(folder).glob("*.parquet")))
    run = globals()[f"with_{tool}"]
    rows = run(job, parquet, root, tokenizer)
    print("\n" + json.dumps({"rows": rows}))
