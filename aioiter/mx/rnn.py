"""MXNet's `mx.rnn`, as far as it loads data."""

from __future__ import annotations

import bisect
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import aioiter
from aioiter._core.arguments import choice, integer
from aioiter.mx._protocol import DataBatch, DataDesc, WholeBatches, arranged, as_described

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Turn words into numbers, and return the sentences and the vocabulary.

    Args:
        sentences: Lists of words.
        vocab: The number of each word. By default one is made, with numbers from `start_label` in order of appearance.
        invalid_label: The number for filler, which no word gets.
        invalid_key: Its word in a new vocabulary.
        start_label: The first word's number.
        unknown_token: The word that stands for any that `vocab` lacks. Without it, such a word is an error.
    """
    known = {invalid_key: invalid_label} if vocab is None else vocab
    first = start_label if vocab is None else max(start_label, max(vocab.values(), default=-1) + 1)
    unused = (number for number in itertools.count(first) if number != invalid_label)

    def number_of(word: Any) -> int:
        if word not in known and vocab is not None:
            if unknown_token is None:
                raise AssertionError(f"the vocabulary has no {word!r}; pass unknown_token to replace such words")
            word = unknown_token
        if word not in known:
            known[word] = next(unused)
        return known[word]

    return [list(map(number_of, sentence)) for sentence in sentences], known


class BucketSentenceIter(WholeBatches):
    """Shuffled batches of sentences, each filled up to the smallest bucket that fits. A label is the next token."""

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: DTypeLike = "float32",
        layout: str = "NT",
        *,
        data_dtype: DTypeLike | None = None,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
    ) -> None:
        super().__init__(integer("batch_size", batch_size, 1))
        self.invalid_label, self.data_name, self.label_name = invalid_label, data_name, label_name
        self.dtype, self.layout = dtype, choice("layout", layout, ("NT", "TN"))
        self._data_dtype, self._label_dtype = data_dtype or dtype, label_dtype or dtype
        self._label_layout = choice("label_layout", label_layout or layout, ("NT", "TN"))
        lengths = Counter(map(len, sentences))
        tables = self._sort(
            sentences, sorted(buckets or [length for length in lengths if lengths[length] >= batch_size])
        )
        if not tables:
            raise ValueError(f"no sentence fits a bucket; without `buckets`, some length must occur {batch_size} times")
        self.buckets, self.default_bucket_key = list(tables), max(tables)
        self.provide_data, self.provide_label = self._describe(self.default_bucket_key)
        seed = np.random.randint(2**31)
        self._batchers = {
            bucket: aioiter.Batcher(
                aioiter.ArrayReader(table),
                batch_size,
                shuffle=True,
                seed=seed + bucket,
                last_batch="discard",
                prefetch_bytes=0,
            )
            for bucket, table in tables.items()
        }
        turns = np.repeat(self.buckets, [len(table) // batch_size for table in tables.values()])
        self._turns = aioiter.Batcher(aioiter.ArrayReader(turns), 1, shuffle=True, seed=seed - 1)

    def _sort(self, sentences: Sequence[Sequence[int]], buckets: list[int]) -> dict[int, Any]:
        members: dict[int, list[Sequence[int]]] = {bucket: [] for bucket in buckets}
        for sentence in sentences:
            if (at := bisect.bisect_left(buckets, len(sentence))) < len(buckets):
                members[buckets[at]].append(sentence)
        if dropped := len(sentences) - sum(map(len, members.values())):
            logging.getLogger("aioiter").warning("dropped %d sentences that are longer than every bucket", dropped)
        fill = self.invalid_label
        return {
            bucket: np.array([[*sentence, *[fill] * (bucket + 1 - len(sentence))] for sentence in chosen])
            for bucket, chosen in members.items()
            if chosen
        }

    def _describe(self, bucket: int) -> tuple[list[DataDesc], list[DataDesc]]:
        shape = self.batch_size, bucket
        data = arranged(self.data_name, shape, self._data_dtype, self.layout)
        return [data], [arranged(self.label_name, shape, self._label_dtype, self._label_layout)]

    def _next_batch(self) -> DataBatch:
        bucket = int(next(self._turns).data[0][0])
        tokens = next(self._batchers[bucket]).data[0]
        data, label = self._describe(bucket)
        arrays = as_described(tokens[:, :-1].copy(), data[0]), as_described(tokens[:, 1:], label[0])
        return DataBatch([arrays[0]], [arrays[1]], 0, None, bucket, data, label)

    def reset(self) -> None:
        for batcher in self._turns, *self._batchers.values():
            batcher.reset()
