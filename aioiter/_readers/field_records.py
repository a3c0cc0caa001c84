"""The readers of records whose parts have names: TFRecord files and tar shards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from aioiter._core.arguments import StrPath
from aioiter._core.cancel import CancelToken
from aioiter._core.protocols import RecordFormat, Source
from aioiter._formats.fields import inputs_of
from aioiter._formats.tar.format import Tar
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._readers.reader import Reader
from aioiter._readers.sharded_records import ShardedRecords
from aioiter._readers.shards import ShardNames, open_shards
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options


class _FieldReader(Reader):
    _format: type[TFRecord | Tar]

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        index: StrPath | Iterable[StrPath | bool | None] | bool | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        names, stored = ShardNames.of(paths, index), self._format(inputs_of("data", data), inputs_of("label", label))
        super().__init__(
            names.paths[0], partial(Opener(read_options(options)).open_with, partial(_open, names, stored))
        )


def _open(names: ShardNames, stored: RecordFormat, files: Files, cancel: CancelToken) -> Source:
    return ShardedRecords(files, open_shards(files, names, stored, cancel), stored, cancel)


class TFRecordReader(_FieldReader):
    """TFRecord files, plain or compressed, as one data set. Both checksums of every record are verified.

    A feature with one value is a scalar: `bytes`, int64 or float32. Others are vectors, or lists of `bytes`. A
    sample's key is its position. A record that lacks a feature is a `FormatError`, which lists those that it has.
    This needs the extra `tfrecord`.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        data: The feature of `tf.train.Example` that is the input "data", or a list of features that become inputs by
            their own names. The lists of a `SequenceExample` count as features. By default it is the whole payload.
        label: The same for the labels. By default there are none.
        index: An index for each file. By default it is the one beside it, if there is one. False ignores those.
        options: How to use the storage.
    """

    _format = TFRecord


class TarReader(_FieldReader):
    """WebDataset's tar shards, plain or compressed, as one data set.

    Neighbouring members whose names agree up to the first dot are a sample. That part is its key, and the rest of each
    name, in lower case, is a field. Fields are `bytes`, except that `cls` as a label is an int64.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        data: The field that is the input "data", or a list of fields that become inputs by their own names. "jpg;png"
            takes the first that is there. By default it is a dict of every field.
        label: The same for the labels. By default there are none.
        index: An index for each file. By default it is the one beside it, if there is one. False ignores those.
        options: How to use the storage.
    """

    _format = Tar
