"""MXNet's `mx.io`."""

from aioiter.mx._array_iter import NDArrayIter
from aioiter.mx._file_iters import ImageRecordIter, ImageRecordUInt8Iter, MNISTIter
from aioiter.mx._protocol import DataBatch, DataDesc, DataIter
from aioiter.mx._wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "ImageRecordUInt8Iter",
    "MNISTIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
