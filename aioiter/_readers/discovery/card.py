"""The `configs` in the header of a README, in which a repository of the hub says which files make up each split."""

from __future__ import annotations

import re
from typing import Any

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._core.extras import needs_extra
from aioiter._core.urls import join
from aioiter._readers.discovery.splits import WHOLE, one_of
from aioiter._storage.files import Files

_NAME, _MOST_BYTES = "README.md", 16 << 20
# With these, `datasets` would give other rows than the files show.
_READING_OPTIONS = {"column_names", "names", "header", "skiprows", "field", "sample_by", "filters"}
_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)


def read_card(files: Files, root: str, cancel: CancelToken) -> str:
    """The README of a folder that has been listed, or else no text."""
    if not files.folders.showed(path := join(root, _NAME), default=False):
        return ""
    file = files.store_of(path).stat(path, cancel)  # It is no part of the data, so its version is not pinned.
    content = files.read_at(file, 0, _MOST_BYTES, cancel)
    files.release(file)
    return content.decode("utf-8-sig", "replace")


def chosen_config(card: str, wanted: str | None, root: str) -> tuple[str, dict[str, list[str]]]:
    """The folder of a configuration, and the globs for each of its splits. Either may be empty."""
    configs = _configs(card, join(root, _NAME))
    if wanted is None:
        defaults = [name for name, each in configs.items() if each.get("default") is True]
        if defaults:
            wanted = defaults[0]
        elif len(configs) == 1:
            wanted = next(iter(configs))
        else:
            wanted = "default"
        if configs and wanted not in configs:
            reason = f"the README lists several configurations: {', '.join(configs)}"
            raise FormatError(f"{reason}. Choose one with name= in aioiter.dataset", path=root)
    if not configs and wanted == "default":
        return "", {}
    config = configs[one_of("configuration", wanted, configs, root)]
    if unsupported := _READING_OPTIONS & config.keys():
        option = next(iter(unsupported))
        reason = f"the configuration {wanted!r} sets {option}, which aioiter does not follow. Name its files by a glob"
        raise FormatError(reason, path=join(root, _NAME))
    try:
        (folder,) = _paths(config.get("data_dir") or ".")
        return folder, {split: _paths(globs) for split, globs in _splits(config.get("data_files") or {}).items()}
    except (TypeError, LookupError, ValueError):
        reason = f"the configuration {wanted!r} must give paths within its folder, as data_dir and data_files"
        raise FormatError(reason, path=join(root, _NAME)) from None


def _configs(card: str, path: str) -> dict[str, dict[str, Any]]:
    header = _HEADER.match(card)
    if not header or not re.search(r"^configs\s*:", header[1], re.MULTILINE):
        return {}
    with needs_extra("parquet", "the configurations of a README"):
        import yaml
    try:
        listed = yaml.safe_load(header[1])["configs"] or ()
        # Old cards list only the names, which say nothing of the files.
        return {str(each.get("config_name", "default")): each for each in listed if isinstance(each, dict)}
    except (yaml.YAMLError, TypeError, LookupError, RecursionError, ValueError) as error:
        raise FormatError(f"its header is not the YAML of a data set: {error}", path=path) from None


def _splits(data_files: Any) -> dict[str, Any]:
    if isinstance(data_files, dict):
        return {str(split): globs for split, globs in data_files.items()}
    if isinstance(data_files, list) and isinstance(data_files[0], dict):
        return {str(each["split"]): each["path"] for each in data_files}
    return {WHOLE: data_files}


def _paths(given: Any) -> list[str]:
    """A README is anyone's text, so it cannot lead out of its folder."""
    paths = [given] if isinstance(given, str) else list(given)
    if any(not isinstance(path, str) or ".." in path.split("/") or "://" in path for path in paths):
        raise ValueError
    return ["/".join(part for part in path.split("/") if part not in ("", ".")) for path in paths]
