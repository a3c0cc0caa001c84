"""Exactly shuffled NumPy batches from disks, mounts and buckets, without blocking an event loop."""

from aioiter import abc as abc
from aioiter._batching.batcher import Batcher
from aioiter._batching.service import ServiceStatistics, batched
from aioiter._batching.statistics import Statistics
from aioiter._core.errors import AioiterError, FormatError, StorageError
from aioiter._core.read_plan import ReadPlan
from aioiter._items.batch import DataBatch, DataDesc
from aioiter._items.padding import PadToLongest
from aioiter._items.samples import Sample
from aioiter._readers.array import ArrayReader
from aioiter._readers.concatenation import concat
from aioiter._readers.dataset import dataset
from aioiter._readers.file_readers import (
    ArrowReader,
    FileReader,
    JsonlReader,
    ParquetReader,
    TarReader,
    TFRecordReader,
    TokenReader,
)
from aioiter._readers.idx import IdxReader
from aioiter._readers.image_folder import ImageFolderReader
from aioiter._readers.image_list import ImageListReader
from aioiter._readers.reader import Reader, ReaderStatistics
from aioiter._readers.records import RecordReader
from aioiter._readers.sequence import SequenceReader
from aioiter._shuffles.blocks import BlockShuffle
from aioiter._shuffles.buffer import BufferShuffle
from aioiter._shuffles.by_length import LengthShuffle
from aioiter._shuffles.grouped import GroupShuffle
from aioiter._shuffles.mix import MixShuffle
from aioiter._shuffles.weighted import WeightedShuffle
from aioiter._storage.options import ReadOptions
from aioiter._streams.field_records import JsonlStream, TarStream, TFRecordStream
from aioiter._streams.idx import IdxStream
from aioiter._streams.records import RecordStream
from aioiter._sync_iter import DataIter, SyncIter
from aioiter._writers.async_records import AsyncRecordWriter
from aioiter._writers.idx import write_idx
from aioiter._writers.records import RecordWriter
from aioiter._writers.tar import TarWriter
from aioiter._writers.tfrecord import TFRecordWriter
from aioiter._writers.write import awrite, write

__all__ = [
    "AioiterError",
    "ArrayReader",
    "ArrowReader",
    "AsyncRecordWriter",
    "Batcher",
    "BlockShuffle",
    "BufferShuffle",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "FileReader",
    "FormatError",
    "GroupShuffle",
    "IdxReader",
    "IdxStream",
    "ImageFolderReader",
    "ImageListReader",
    "JsonlReader",
    "JsonlStream",
    "LengthShuffle",
    "MixShuffle",
    "PadToLongest",
    "ParquetReader",
    "ReadOptions",
    "ReadPlan",
    "Reader",
    "ReaderStatistics",
    "RecordReader",
    "RecordStream",
    "RecordWriter",
    "Sample",
    "SequenceReader",
    "ServiceStatistics",
    "Statistics",
    "StorageError",
    "SyncIter",
    "TFRecordReader",
    "TFRecordStream",
    "TFRecordWriter",
    "TarReader",
    "TarStream",
    "TarWriter",
    "TokenReader",
    "WeightedShuffle",
    "awrite",
    "batched",
    "concat",
    "dataset",
    "write",
    "write_idx",
]
