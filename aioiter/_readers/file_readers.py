"""The readers that are one `Format` on some files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, numeric_dtype, shown
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.arrow import Arrow
from aioiter._formats.fields import Inputs, names_of
from aioiter._formats.format import Format
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.parquet import Parquet
from aioiter._formats.tar.format import Tar
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._formats.tokens import Tokens
from aioiter._readers.any_format import format_of_all, open_as
from aioiter._readers.discovery.finding import Asked, files_of
from aioiter._readers.opening import ShardNames
from aioiter._readers.reader import Reader
from aioiter._readers.recognising import (
    built_in_formats,
    formats_that_pick,
)
from aioiter._readers.source import Source
from aioiter._readers.views import picked
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options


class FormatReader(Reader):
    def __init__(
        self,
        names: ShardNames,
        stored: Format,
        options: ReadOptions | None,
    ) -> None:
        super().__init__(
            partial(Opener(read_options(options)).open_with, partial(open_as, names, stored)), names.paths[0]
        )


class FileReader(Reader):
    """Files of any built-in format, which is known by their content, or of your own.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        format: An `aioiter.abc.Format`.
        data: The field that is the sample's "data", or a list of fields. By default, the format decides.
        label: The same for the labels.
        options: How to use the storage.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        format: Format | None = None,
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        if not isinstance(format, Format | None):
            raise TypeError(f"format must be an instance of aioiter.abc.Format, not {shown(format)}")
        names = ShardNames.of(paths, None)
        opening = partial(_open_any, names, format, Inputs.of(data, label))
        super().__init__(partial(Opener(read_options(options)).open_with, opening), names.paths[0])


def _open_any(names: ShardNames, given: Format | None, inputs: Inputs, files: Files, cancel: CancelToken) -> Source:
    stored = given
    if stored is None:
        path, formats = names.paths[0], built_in_formats(inputs)
        found = files_of(files, path, Asked(formats, takes_any=True), cancel)
        if found.images:
            raise FormatError("it holds images, which ImageFolderReader and aioiter.dataset read", path=path)
        stored = format_of_all(path, found.names, formats, files, cancel)
    source = open_as(names, stored, files, cancel)
    return source if inputs == Inputs() or stored in formats_that_pick(inputs) else picked(source, inputs)


class TFRecordReader(FormatReader):
    """TFRecord files, plain or compressed, as one data set. Both checksums of every record are verified.

    A feature with one value is a scalar: `bytes`, int64 or float32. Others are vectors, or lists of `bytes`. A
    sample's key is its position. A record that lacks a feature is a `FormatError`, which lists those that it has.
    This needs the extra `tfrecord`.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        data: The feature of `tf.train.Example` that is the field "data", or a list of features that become fields by
            their own names. The lists of a `SequenceExample` count as features. By default it is the whole payload.
        label: The same for the labels. By default there are none.
        lists: The features that are lists even where they have one value. By default, those are the ones that have
            another number of values in any of the first 64 records, as far as the first 4 MB hold them.
        index: An index for each file. By default it is the one beside it, if there is one. False ignores those.
        options: How to use the storage.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        lists: Sequence[str] | None = None,
        index: StrPath | Iterable[StrPath | bool | None] | bool | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        stored = TFRecord(Inputs.of(data, label), names_of("lists", lists))
        super().__init__(ShardNames.of(paths, index), stored, options)


class TarReader(FormatReader):
    """WebDataset's tar shards, plain or compressed, as one data set.

    Neighbouring members whose names agree up to the first dot are a sample. That part is its key, and the rest of each
    name, in lower case, is a field. Fields are `bytes`, except that `cls` as a label is an int64.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        data: The field that is the sample's "data", or a list of fields that keep their names. "jpg;png"
            takes the first that is there. By default it is a dict of every field.
        label: The same for the labels. By default there are none.
        decode: Whether to decode the fields that end in txt, text, json, npy or cls. A pickle is never loaded.
        index: An index for each file. By default it is the one beside it, if there is one. False ignores those.
        options: How to use the storage.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        decode: bool = False,
        index: StrPath | Iterable[StrPath | bool | None] | bool | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        super().__init__(ShardNames.of(paths, index), Tar(Inputs.of(data, label), decodes=decode), options)


class ParquetReader(FormatReader):
    """Parquet files as one data set, of which only the named columns are fetched. This needs the extra `parquet`.

    Values are those of pyarrow's `to_pylist`, but numbers and a column's lists of them are NumPy's. A sample's key is
    its position. In order and under `BlockShuffle`, a row group is decoded about once an epoch. For any other order, it
    is decoded once to the local disk.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        data: The field that is the sample's "data", or a list of fields that keep their names. By default it is a dict
            of every field.
        label: The same for the labels. By default there are none.
        options: How to use the storage.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        super().__init__(ShardNames.of(paths, False), Parquet(Inputs.of(data, label)), options)


class ArrowReader(FormatReader):
    """Arrow's file and stream formats, such as a folder that Hugging Face's `datasets` has saved.

    It reads them as `ParquetReader` reads Parquet, and needs the same extra.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        data: The field that is the sample's "data", or a list of fields that keep their names. By default it is a dict
            of every field.
        label: The same for the labels. By default there are none.
        options: How to use the storage.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        super().__init__(ShardNames.of(paths, False), Arrow(Inputs.of(data, label)), options)


class JsonlReader(FormatReader):
    """JSON Lines, plain or compressed, as one data set. This needs the extra `json`.

    Values are those of `json.loads`, but a column's list of numbers is an array. Rows may differ in their keys. Blank
    lines are passed over, and a sample's key is its position.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        data: The field that is the sample's "data", or a list of fields that keep their names. By default it is a dict
            of every field.
        label: The same for the labels. By default there are none.
        index: An index for each file. By default it is the one beside it, if there is one. False ignores those.
        options: How to use the storage.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        index: StrPath | Iterable[StrPath | bool | None] | bool | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        super().__init__(ShardNames.of(paths, index), Jsonl(Inputs.of(data, label)), options)


class TokenReader(FormatReader):
    """Files of tokens, with a sample for each document. Its one field is "input_ids".

    A .bin with Megatron's .idx beside it has many documents. A flat .bin, with or without llm.c's header, is one. So is
    a .npy, unless it has two axes, and then each row is one. `pack` reads only the tokens that it needs.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        data: The field that is the sample's "data", or a list of fields that keep their names. By default it is a dict
            of every field.
        label: The same for the labels. By default there are none.
        dtype: The type of the tokens in a flat .bin that has no header.
        options: How to use the storage.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        dtype: DTypeLike | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        kind = numeric_dtype("dtype", dtype)
        if kind is not None and kind.kind not in "iu":
            raise ValueError(f"dtype must be a type of integers, such as 'uint16', not {dtype!r}")
        super().__init__(ShardNames.of(paths, False), Tokens(Inputs.of(data, label), kind), options)
