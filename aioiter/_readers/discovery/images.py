"""The splits of a tree of images, and the folder that holds the classes of one."""

from __future__ import annotations

import os
import re

from aioiter._formats.image_header import is_named_as_image
from aioiter._readers.discovery.splits import WHOLE, chosen_split, usual_split
from aioiter._readers.discovery.tree import Tree

_LINK = re.compile(r"""(?:\]\(|src=["']?)(?:\./|\S*?/(?:resolve|blob)/[^/]+/)?([^\s"'()>?]+)""")


def without_figures(paths: list[str], card: str) -> list[str]:
    """Leave out the images that a README shows, unless their folder has other images or nothing else is left."""
    shown = set(filter(is_named_as_image, _LINK.findall(card)))
    if not shown:
        return paths
    with_others = {os.path.dirname(path) for path in paths if is_named_as_image(path) and path not in shown}
    return [path for path in paths if path not in shown or os.path.dirname(path) in with_others] or paths


def images_of_split(tree: Tree, wanted: str | None) -> tuple[str, Tree]:
    """Folders are splits only if all their siblings are, since a class may be called "train"."""
    inner, tops = _past_wrappers(tree)
    usual = [usual_split(top) for top in tops]
    if not tops or None in usual or (len(tops) > 1 and len(set(usual)) == 1):
        return chosen_split({WHOLE: []}, wanted, tree.root), inner if len(tops) > 1 and "" not in tops else tree
    splits = {name if name and usual.count(name) == 1 else top: [top] for name, top in zip(usual, tops, strict=True)}
    split = chosen_split(splits, wanted, tree.root)
    parts = {top: _classes_of(inner.under(top)) for top in tops}
    own = parts[splits[split][0]]
    if "" not in _folders_with_images(own):  # A class has the same number in every split, even one that lacks it.
        classes = {name for part in parts.values() for name in _folders_with_images(part)} - {""}
        own.folders += sorted(classes - set(own.folders))
    return split, own


def _classes_of(tree: Tree) -> Tree:
    inner, tops = _past_wrappers(tree)
    return inner if len(tops) > 1 and "" not in tops else tree


def _past_wrappers(tree: Tree) -> tuple[Tree, list[str]]:
    """A folder such as images/ that stands alone is no class of its own."""
    while len(tops := _folders_with_images(tree)) == 1 and tops != [""] and not usual_split(tops[0]):
        tree = tree.under(tops[0])
    return tree, tops


def _folders_with_images(tree: Tree) -> list[str]:
    """The names of the top-level folders that have images at any depth. "" stands for images at the top itself."""
    return sorted({path.partition("/")[0] if "/" in path else "" for path in tree.files if is_named_as_image(path)})
