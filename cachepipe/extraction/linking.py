"""Making a plain tar that is already in the cache serve as the pack of its own extraction."""

import os
from pathlib import Path
from typing import Any

from cachepipe.extraction.members import FILES, PACK, Member
from cachepipe.formats.archives.reader import is_plain_tar
from cachepipe.formats.archives.tar_headers import BLOCK
from cachepipe.formats.faults import guarded
from cachepipe.sources import File
from cachepipe.sources.file import entry_of, path_of, stored_name
from cachepipe.store import EntryId, Staging
from cachepipe.store.entry import DamagedEntry, Entry, FileInfo, checksum_of


def link_as_pack(file: Any, staging: Staging) -> int | None:
    """Link the file that holds this tar, and return the tar's offset in it.

    Return None, and leave nothing, if the members must be copied. A user's own file is never
    linked: that would change its ctime, and an edit to it would reach the cache.
    """
    if not (home := _home_of(file)):
        return None
    with file.open() as stream:
        if not is_plain_tar(guarded(stream, file.name).read(BLOCK)):
            return None
    folder, entry_id, name = home
    link = staging.folder / PACK
    try:
        os.link(folder / name, link)
    except OSError:  # another disk, no hard links on this one, or too many to this file
        return None
    offset, size = 0, file.size
    if name == PACK:
        offset, size = file._offset, len(file._extraction.pack)
    info = _info_of(link, folder, entry_id, name)
    # The other entry may have been pruned, or made again in another form, since it was opened.
    if info is None or info.size != size:
        link.unlink()
        return None
    staging.files[PACK] = info
    return offset


def _home_of(file: Any) -> tuple[Path, EntryId, str] | None:
    """Return the folder and the id of the entry that holds `file`, and the stored file's name."""
    if isinstance(file, File) and (download := entry_of(file)):
        name = stored_name(file.name)
        return path_of(file).parents[name.count("/")], download, name
    # A subclass is a file in a user's folder. An extraction that is still growing has no entry.
    if type(file) is Member and file._extraction.is_complete:
        extraction = file._extraction
        name = PACK if extraction.is_packed else f"{FILES}/{file.name}"
        return extraction.folder, extraction.id, name
    return None


def _info_of(link: Path, folder: Path, entry_id: EntryId, name: str) -> FileInfo | None:
    """Take the checksum from the other entry's record, so that the tar is not hashed again."""
    try:
        if name.startswith(f"{FILES}/"):  # that record lists every member, and may be far larger
            return FileInfo(link.stat().st_size, checksum_of(link))
        info = Entry.read(folder, entry_id).files.get(name)
        return info if os.path.samefile(link, folder / name) else None
    except (OSError, DamagedEntry):
        return None
