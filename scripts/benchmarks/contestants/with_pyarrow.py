"""The limit for reading: `to_pylist` over the columns of cachepipe's files, with no rows made."""

import json
import time

from with_cachepipe import open_split

if __name__ == "__main__":
    batches = open_split("train").to_arrow().to_batches()
    started = time.perf_counter()
    for batch in batches:
        for column in batch.columns:
            column.to_pylist()
    print(json.dumps({"rows": sum(map(len, batches)), "seconds": time.perf_counter() - started}))
