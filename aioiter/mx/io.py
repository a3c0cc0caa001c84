"""MXNet's `mx.io`."""

from aioiter.mx._array_iter import NDArrayIter
from aioiter.mx._csv_iter import CSVIter
from aioiter.mx._mnist_iter import MNISTIter
from aioiter.mx._protocol import DataBatch, DataDesc, DataIter
from aioiter.mx._record_iters import ImageDetRecordIter, ImageRecordIter, ImageRecordUInt8Iter
from aioiter.mx._wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordIter",
    "ImageRecordUInt8Iter",
    "MNISTIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
