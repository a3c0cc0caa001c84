"""What lies under a folder, to any depth, apart from what is never data."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._core.urls import join
from aioiter._formats.image_header import is_named_as_image
from aioiter._formats.manifest import is_manifest_name
from aioiter._storage.files import Files
from aioiter._storage.store import FolderEntry

_SIDE_FOLDERS = {"_temporary", "__MACOSX", "__pycache__", "lost+found", "@eaDir", "$RECYCLE.BIN"}
_SIDE_FOLDERS |= {"System Volume Information"}
_SIDE_FILE = re.compile(
    r"""
    (readme|licen[cs]e|copying|notice|citation|changelog) ([-_][a-z]{2}|-mit|-apache)? (\.(md|txt|rst|cff))?
    | _(metadata|common_metadata|success|committed_\w+|started_\w+) | .*_\$folder\$
    | (dataset_infos?|dataset_dict)\.json | requirements\.txt | dummy_data\.zip | training_args\.bin
    | .*\.(idx|index|tfindex|crc)
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
# By the folder that holds its log: the kind of table, and how to get the files that are live.
_LOGS = {
    "_delta_log": ("a Delta table", "deltalake.DeltaTable(path).file_uris()"),
    ".hoodie": ("a Hudi table", "hudi.HudiTable(path).get_file_slices()"),
    "metadata": ("an Iceberg table", "[task.file.file_path for task in table.scan().plan_files()] in pyiceberg"),
    "_spark_metadata": ("the output of a Spark stream", "spark.read.parquet(path).inputFiles()"),
}


def is_side_file(path: str) -> bool:
    """Whether some part of a path below the named folder shows that it is no data."""
    *folders, name = path.split("/")
    return bool(_SIDE_FOLDERS.intersection(folders) or _SIDE_FILE.fullmatch(name)) or is_manifest_name(name)


def require_no_log(files: Files, folder: str, cancel: CancelToken) -> None:
    """Refuse a table with a log, such as Delta's, as it keeps deleted rows. Only a listed folder is checked."""
    for name, (kind, live_files) in _LOGS.items():
        if not files.folders.showed(log := join(folder, name), default=False):
            continue
        if "folder" not in files.folders.entries(folder, cancel)[name].kind:
            continue
        if name != "metadata" or any(each.endswith(".metadata.json") for each in files.folders.entries(log, cancel)):
            raise FormatError(
                f"this is {kind}, whose folder also holds rows that were deleted or never committed. Pass the list of "
                f"its live files instead: {live_files}. That is right unless it marks single rows as deleted",
                path=folder,
            )


def require_no_log_above(files: Files, folder: str, cancel: CancelToken) -> None:
    """A folder named `key=value` may be a partition of a table with a log, so check the folders above it."""
    while "=" in os.path.basename(folder := folder.rstrip("/")):
        with contextlib.suppress(PermissionError):
            folder = os.path.dirname(folder)
            files.folders.entries(folder, cancel)
            require_no_log(files, folder, cancel)


@dataclass
class Tree:
    """Paths are relative to `root`. A folder's own files come before those of its subfolders, each in their order."""

    root: str
    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # The folders that are links.
    broken: list[str] = field(default_factory=list)  # The files that are broken links, or special.
    left_out: dict[str, list[str]] = field(default_factory=partial(defaultdict, list))  # By the reason.

    def require_no_broken_folders(self) -> None:
        """A broken link to an image is reported when that is read, and one to another file loses no image."""
        for path in self.broken:
            is_file = "/" in path and os.path.splitext(path)[1][1:2].isalpha()
            if not is_file and not is_named_as_image(path):
                reason = "this is a broken link or a special file, where a folder of images may be meant"
                raise FormatError(f"{reason}; mend or remove it", path=join(self.root, path))

    def under(self, folder: str) -> Tree:
        def inside(paths: list[str]) -> list[str]:
            return [path[len(folder) + 1 :] for path in paths if path.startswith(f"{folder}/")]

        left_out = defaultdict(list, {why: own for why, paths in self.left_out.items() if (own := inside(paths))})
        files, folders, links, broken = map(inside, (self.files, self.folders, self.links, self.broken))
        return Tree(join(self.root, folder), files, folders, links, broken, left_out)


def walk(files: Files, root: str, cancel: CancelToken) -> Tree:
    """The folders of each depth are listed side by side."""
    files.decide_plan(root, cancel)
    tree, level = Tree(root), [""]
    while level:
        listings = files.each(partial(_look_in, files, root, level, cancel), len(level), cancel)
        known = len(tree.folders)
        for folder, entries in zip(level, listings, strict=True):
            for name, kind in entries:
                _add(tree, files, f"{folder}/{name}" if folder else name, kind)
        level = tree.folders[known:]
    tree.files.sort(key=lambda path: (os.path.dirname(path).split("/"), path))
    return tree


def _look_in(files: Files, root: str, level: list[str], cancel: CancelToken, at: int) -> list[tuple[str, str]]:
    folder = join(root, level[at]) if level[at] else root
    entries: dict[str, FolderEntry] = files.folders.entries(folder, cancel)
    require_no_log(files, folder, cancel)
    if all(map(is_named_as_image, entries)):  # There may be millions, and nothing asks for these again.
        files.folders.forget(folder)
    return sorted((name, entry.kind) for name, entry in entries.items())


def _add(tree: Tree, files: Files, path: str, kind: str) -> None:
    name = os.path.basename(path)
    if name.startswith("."):
        tree.left_out["hidden files and folders"].append(path)
    elif "folder" not in kind:
        if not is_side_file(name):
            tree.files.append(path)
            if kind == "other":
                tree.broken.append(path)
    elif kind == "linked folder" and _leads_in_a_circle(files, tree.root, path):
        tree.left_out["links that lead in a circle"].append(path)
    elif name in _SIDE_FOLDERS:
        tree.left_out["folders that tools make"].append(path)
    else:
        tree.folders.append(path)
        if kind == "linked folder":
            tree.links.append(path)


def _leads_in_a_circle(files: Files, root: str, link: str) -> bool:
    parts = link.split("/")
    ancestors = (join(root, "/".join(parts[:depth])) for depth in range(len(parts)))
    return files.location(join(root, link)) in map(files.location, ancestors)
