"""The names of a zip's members, worked out from their bytes so that every Python agrees."""

import stat
import struct
import zipfile
import zlib

_MADE_ON_UNIX = 3
# DOS, OS/2, NTFS as APPNOTE numbers it and as Info-ZIP does, and VFAT.
_MADE_ON_WINDOWS = (0, 6, 10, 11, 14)
_NAME_IS_UTF8 = 0x800
_UNICODE_PATH = 0x7075
_DOS_FOLDER = 0x10
# In these, the second byte of a character may be that of a backslash.
_DOUBLE_BYTE_CODE_PAGES = ("cp932", "gbk", "cp950")


def member_names(members: list[zipfile.ZipInfo]) -> list[str]:
    """Return the names with slashes between folders. A folder's own name ends in one."""
    stated = list(map(_stated_name, members))
    # A short name in a code page may be valid UTF-8 by chance, so all the names decide together.
    unstated = (_raw(info) for info, name in zip(members, stated, strict=True) if name is None)
    is_utf8 = _decodes(b"/".join(unstated), "utf-8")
    return [_name(info, name, is_utf8) for info, name in zip(members, stated, strict=True)]


def _name(info: zipfile.ZipInfo, name: str | None, is_utf8: bool) -> str:
    if name is None and (is_utf8 or info.create_system == _MADE_ON_UNIX):
        name = _raw(info).decode("utf-8", "surrogateescape")
    if info.create_system in _MADE_ON_WINDOWS:  # PowerShell writes backslashes between folders
        name = (
            _with_slashes(_raw(info)).decode("cp437") if name is None else name.replace("\\", "/")
        )
    elif name is None:
        name = info.orig_filename
    name = name.partition("\0")[0]
    # Old writers mark a folder by its attributes alone.
    is_folder = info.external_attr & _DOS_FOLDER or stat.S_ISDIR(info.external_attr >> 16)
    return f"{name}/" if is_folder and not info.file_size and not name.endswith("/") else name


def _raw(info: zipfile.ZipInfo) -> bytes:
    """Undo zipfile's decoding."""
    is_utf8 = info.flag_bits & _NAME_IS_UTF8 or info.orig_filename.isascii()
    return info.orig_filename.encode("utf-8" if is_utf8 else "cp437")


def _stated_name(info: zipfile.ZipInfo) -> str | None:
    """Return the name, if the zip says that it is Unicode (APPNOTE 4.6.9 and appendix D)."""
    extra = info.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH:
            # The checksum fails if a tool that knows no such field has renamed the member.
            is_current = struct.unpack_from("<BL", field) == (1, zlib.crc32(_raw(info)))
            if is_current and field[5:]:
                return field[5:].decode()
    return info.orig_filename if info.flag_bits & _NAME_IS_UTF8 else None


def _with_slashes(raw: bytes) -> bytes:
    """Replace each backslash, unless it may be half of a character in a double-byte code page."""
    if b"\\" not in raw:
        return raw
    possible = [page for page in _DOUBLE_BYTE_CODE_PAGES if _decodes(raw, page)]
    joined, *parts = raw.split(b"\\")
    for part in parts:
        is_half = any(not _decodes(joined, page) for page in possible)
        joined += (b"\\" if is_half else b"/") + part
    return joined


def _decodes(raw: bytes, encoding: str) -> bool:
    try:
        raw.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
