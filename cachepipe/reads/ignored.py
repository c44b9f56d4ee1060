"""The files that are no input of a function: libraries, the system, credentials and the cache."""

import functools
import os
import re
import sysconfig

_BY_NAME = re.compile(
    r"""
      ^/(dev|proc|sys|run)/(?!shm/|media/) | ^/etc/(ssl|pki)/ | ^/usr/share/zoneinfo/
    | ^(/usr(/local)?)?/(s?bin|lib|lib64|libexec)/
    | /(site|dist)-packages(/|$)
    | /v1/(datasets|downloads|extractions|manifests|references|selections|shards|streamed|locks|tmp)
      (/[0-9a-f]{32}|/trash\.|$)
    # A renewed credential must not rebuild anything.
    | /\.(aws|azure|ssh|kube|config/gcloud)/ | /\.netrc$ | /huggingface/token$ | /stored_tokens$
    """,
    re.VERBOSE,
)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    ours = os.path.dirname(os.path.dirname(__file__))
    return tuple(f"{folder}/" for folder in (ours, *map(sysconfig.get_path, ("stdlib", "scripts"))))


def is_ignored(absolute: str) -> bool:
    if absolute in (os.getenv("HF_TOKEN_PATH"), f"{os.getenv('HF_HOME', '').rstrip('/')}/token"):
        return True
    return absolute.startswith(_library_folders()) or _BY_NAME.search(absolute) is not None
