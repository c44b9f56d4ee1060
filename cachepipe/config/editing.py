"""Writing digests into a TOML file, and leaving the rest of it as it was."""

import os
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from cachepipe.config.entries import read_text
from cachepipe.errors import CachepipeError

Digests = dict[tuple[int, str], str]  # by an entry's position and a source's name

_BOM = "\ufeff"


def write_digests(file: Path, text: str, found: Digests) -> None:
    """`text` is what the file held when its entries were read."""
    if read_text(file) != text:
        raise CachepipeError(f"{file} was edited meanwhile, so it is left as it is. Pin again.")
    _replace(file, _with_digests(file, text, found))


def _with_digests(file: Path, text: str, found: Digests) -> str:
    body = text.removeprefix(_BOM)
    is_crlf = body.count("\r\n") == body.count("\n") > 0
    body = body.replace("\r\n", "\n") if is_crlf else body
    document: Any = tomlkit.parse(body)
    intended = tomllib.loads(body)  # the same edit on plain data, to check the text against
    for (position, name), digest in found.items():
        _add_digest(document["datasets"][position]["sources"], name, digest)
        sources = intended["datasets"][position]["sources"]
        if isinstance(sources[name], str):
            sources[name] = {"url": sources[name]}
        sources[name]["digest"] = digest
    edited: str = tomlkit.dumps(document)
    if _parsed(edited) != intended:
        listed = "".join(f'\n  {name}: digest = "{digest}"' for (_, name), digest in found.items())
        raise CachepipeError(
            f"{file} cannot be edited safely as it is laid out. Add these:{listed}"
        )
    edited = edited.replace("\n", "\r\n") if is_crlf else edited
    return _BOM + edited if text.startswith(_BOM) else edited


def _add_digest(sources: Any, name: str, digest: str) -> None:
    source = sources[name]
    if isinstance(source, str):
        fields = f"url = {source.as_string()}"  # type: ignore[attr-defined]
    elif isinstance(source, InlineTable):
        fields = source.as_string().strip()[1:-1].strip()
    else:
        source["digest"] = digest
        return
    sources[name] = tomlkit.value(f'{{ {fields}, digest = "{digest}" }}')


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _replace(file: Path, text: str) -> None:
    target = file.resolve()  # a link stays a link
    draft = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
    try:
        # Private until it has the file's own mode, as a config may hold a token.
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(stream.fileno())
        shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise CachepipeError(f"Cannot write {file}: {error.strerror}. It is unchanged.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
