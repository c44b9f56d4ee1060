"""Open a folder of images, and perhaps read them all. Prints the seconds since the imports."""

import json
import sys
import time
import zlib


def with_cachepipe():
    from cachepipe import Dataset, load  # noqa: F401 - which imports Arrow, as `datasets` does

    return lambda folder: load(folder, "train")


def with_datasets():
    import datasets

    datasets.disable_progress_bars()

    def opened(folder):
        images = datasets.load_dataset("imagefolder", data_dir=folder, split="train")
        return images.cast_column("image", datasets.Image(decode=False))

    return opened


def checksum(rows) -> int:
    total = 0
    for row in rows:
        if (data := row["image"]["bytes"]) is None:  # `datasets` stores only the path
            with open(row["image"]["path"], "rb") as file:
                data = file.read()
        total += zlib.crc32(data, row["label"])
    return total


if __name__ == "__main__":
    library, step, folder = sys.argv[1:]
    opened = {"cachepipe": with_cachepipe, "datasets": with_datasets}[library]()
    started, cpu = time.perf_counter(), time.process_time()
    images = opened(folder)
    answer = checksum(images) if step == "pass" else len(images)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    print(json.dumps({"answer": answer, "seconds": seconds, "cpu_seconds": cpu}))
