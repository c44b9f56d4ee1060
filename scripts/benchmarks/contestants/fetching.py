"""Fetch and resize a table of URLs, and print the rows' number and checksum. Or time a slow API."""

import io
import json
import os
import sys
import time
import zlib

SIDE, QUALITY = 256, 95


def with_opencv(row):
    import cv2
    import numpy as np

    cv2.setNumThreads(1)  # as img2dataset does
    image = cv2.imdecode(np.frombuffer(row["jpg"], np.uint8), cv2.IMREAD_UNCHANGED)
    size = [round(side * SIDE / max(image.shape[:2])) for side in image.shape[1::-1]]
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    options = [cv2.IMWRITE_JPEG_QUALITY, QUALITY]
    return row | {"jpg": cv2.imencode(".jpg", small, options)[1].tobytes()}


def with_pillow(row):
    from PIL import Image

    image = Image.open(io.BytesIO(row["jpg"]))
    image.thumbnail((SIDE, SIDE), Image.Resampling.BOX, reducing_gap=1)
    image.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=QUALITY)
    return row | {"jpg": file.getvalue()}


def with_cachepipe(table, resize):
    from cachepipe import Pipe, load

    rows = Pipe(load(table)).fetch("url", into="jpg").map(resize, parallel=True)
    return [row["jpg"] for row in rows.cache("thumbs", max_errors=0.1)]


def with_img2dataset(table, output):
    import img2dataset
    import pyarrow.dataset

    cores = len(os.sched_getaffinity(0))
    img2dataset.download(
        table,
        image_size=SIDE,
        encode_quality=QUALITY,
        resize_mode="keep_ratio_largest",
        input_format="parquet",
        output_format="parquet",
        output_folder=output,
        processes_count=cores,
        thread_count=64 // cores or 1,
        number_sample_per_shard=-(-pyarrow.dataset.dataset(table).count_rows() // cores),
        extract_exif=False,
        compute_hash=None,
        enable_wandb=False,
    )
    files = [f"{output}/{name}" for name in os.listdir(output) if name.endswith(".parquet")]
    return pyarrow.dataset.dataset(files).to_table(["jpg"])["jpg"].drop_null().to_pylist()


def in_threads(number):
    time.sleep(0.2)
    return number


async def as_tasks(number):
    import asyncio

    return await asyncio.sleep(0.2, number)


def seconds_of(ask):
    from cachepipe import Pipe

    started = time.perf_counter()
    assert list(Pipe(range(640)).map(ask, concurrency=64).cache("answers")) == list(range(640))
    return time.perf_counter() - started


if __name__ == "__main__":
    name, *paths = sys.argv[1:]
    if not paths:
        print(seconds_of({"threads": in_threads, "tasks": as_tasks}[name]))
        sys.exit()
    if name == "img2dataset":
        images = with_img2dataset(*paths)
    else:
        images = with_cachepipe(paths[0], {"same": with_opencv, "draft": with_pillow}[name])
    print(json.dumps([len(images), sum(map(zlib.crc32, images))]))
