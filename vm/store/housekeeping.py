"""What follows a commit: its copy, the plain view of the tables, and clearing away what no commit lists."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from vm.errors import DamagedStoreError
from vm.store.atomic import replacing
from vm.store.folders import Disk, Folder
from vm.store.manifest import OBJECT, OBJECTS, Manifest, copies, read_copy, read_part

_NEWEST_KEPT = 4  # commits
_DAYS_KEPT = 7  # and the last commit of each of so many days that had any
_VIEWED = re.compile(r"data/.+/(\d{4}-\d\d-\d\d|all)\.parquet")
_FORMAT_1 = re.compile(r"data/.+/[\w-]+\.\d+\.(parquet|npz)")


def follow_commit(folder: Folder, head: Manifest, before: Manifest) -> None:
    folder.write(head.copy_name, head.dumps())
    if isinstance(folder, Disk):
        folder.delete(part.path for part in before.files.values() if _FORMAT_1.fullmatch(part.path))
        _show(folder.root, head, (name for name, _ in head.files.items() ^ before.files.items()))


def finish_commit(folder: Folder, head: Manifest) -> None:
    """Do what `follow_commit` did not, if its job was killed."""
    if (
        head.format > 1
        and head.commit
        and not any(read_copy(folder, c) for c in copies(folder)[:1] if c.commit == head.commit)
    ):
        folder.write(head.copy_name, head.dumps())
    if not isinstance(folder, Disk):
        return
    present = folder.sizes("data")
    unlisted = set(filter(_FORMAT_1.fullmatch, present)) - {part.path for part in head.files.values()}
    if head.format > 1:
        folder.delete(unlisted)
        _show(folder.root, head, [*head.files, *present])
        return
    for name in unlisted:  # a restored manifest may have left them the only copy of something
        (folder.root / "unlisted" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder.root / name).replace(folder.root / "unlisted" / name)


def commit_of(path: str) -> int | None:
    """The commit that a file was written for; None for a file that is not the store's."""
    match = OBJECT.fullmatch(path)
    return int(match[2]) if match else None


def sweep(folder: Folder, head: Manifest, root: object, *, keeps_earlier: bool = True) -> None:
    """Clear away old commits, and the files that only they list, unless the newest commit is not whole."""
    every = copies(folder)
    last_of_day = {copy.day: copy for copy in reversed(every)}
    kept = {*every[:_NEWEST_KEPT], *list(last_of_day.values())[-_DAYS_KEPT:]} if keeps_earlier else set()
    kept |= {copy for copy in every if copy.commit >= head.commit or copy.commit in head.pinned}
    manifests = [head, *filter(None, (read_copy(folder, copy) for copy in kept))]
    listed = {part.path for manifest in manifests for part in manifest.files.values()}
    sizes = folder.sizes(OBJECTS)
    # A file numbered beyond this commit may belong to another writer's, which is under way.
    unlisted = [path for path in sizes.keys() - listed if 0 < (commit_of(path) or 0) <= head.commit]
    if any(sizes.get(part.path) != part.size for part in head.files.values()):
        return
    try:  # an older version is the only spare of a file, so that file is read in full first
        for name in {OBJECT.sub(r"data/\1/\3", path) for path in unlisted} & head.files.keys():
            read_part(folder, head.files[name], root)
    except DamagedStoreError:
        return
    folder.delete(copy.name for copy in every if copy not in kept)
    folder.delete(unlisted)


def _show(root: Path, head: Manifest, names: Iterable[str]) -> None:
    """Link committed files into `data/`, where a table is a plain folder that any tool can read."""
    for name in filter(_VIEWED.fullmatch, set(names)):
        link = root / name
        if name not in head.files:
            link.unlink(missing_ok=True)
        elif (file := root / head.files[name].path).exists() and not (link.exists() and link.samefile(file)):
            link.parent.mkdir(parents=True, exist_ok=True)
            with replacing(link) as temporary:
                try:
                    temporary.hardlink_to(file)
                except OSError:  # some shares have no hard links
                    shutil.copyfile(file, temporary)
