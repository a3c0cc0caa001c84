"""The five seams of the library, and the values that they pass. `aioiter.testing` has a suite for each."""

from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, Fields, Roles
from aioiter._formats.format import Block, Blocks, Chosen, File, Format
from aioiter._items.transforms import BatchTransform
from aioiter._order.randomness import Permutation, SampleSeeds
from aioiter._readers.description import Description, Fingerprint, Sequences
from aioiter._readers.source import Source
from aioiter._shuffles.order import Epoch, EpochOrder, Order
from aioiter._storage.store import FileInfo, FolderEntry, Reads, Store

__all__ = [
    "BatchTransform",
    "Block",
    "Blocks",
    "CancelToken",
    "Chosen",
    "Columns",
    "Description",
    "Epoch",
    "EpochOrder",
    "Fields",
    "File",
    "FileInfo",
    "Fingerprint",
    "FolderEntry",
    "Format",
    "Order",
    "Permutation",
    "Reads",
    "Roles",
    "SampleSeeds",
    "Sequences",
    "Source",
    "Store",
]
