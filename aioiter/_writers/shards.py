"""One file of records, or a set of them that rolls over at a size. All get their names at the end."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from aioiter._core.arguments import StrPath, integer, local_path
from aioiter._core.columns import value_bytes
from aioiter._core.errors import FormatError, warn
from aioiter._formats.arrow_widening import Misfit
from aioiter._formats.format import Format
from aioiter._formats.manifest import ListedShard, Manifest, former_place, manifest_name, parse_manifest
from aioiter._formats.tar.members import Member
from aioiter._items.samples import Sample
from aioiter._storage.compression import compressor_for
from aioiter._writers.atomic import replacing
from aioiter._writers.claim import Claim
from aioiter._writers.indexed_file import IndexedFile, indexes_of
from aioiter._writers.interrupts import uninterrupted
from aioiter._writers.journal import Finished, Journal, digest_of, is_whole

_PLACE = re.compile(r"%(0\d+)?d")


def output_path(name: str, value: Any) -> str:
    """An absolute path, so that a later change of the working folder changes nothing."""
    path = local_path(name, value)
    # The kernel knows the working folder without I/O, so this is safe on an event loop too.
    return path if os.path.isabs(path) else os.path.join(os.fsdecode(os.getcwdb()), path)


def has_place_for_number(path: str) -> bool:
    return bool(_PLACE.search(os.path.basename(path)))


class ShardPattern(NamedTuple):
    """A name with a place for a number, such as `train-%05d.tar`, taken apart."""

    folder: str
    before: str
    place: str
    after: str

    @classmethod
    def of(cls, path: str) -> ShardPattern:
        folder, name = os.path.split(path)
        places = list(_PLACE.finditer(name))
        if len(places) != 1:
            raise ValueError(f"with shard_bytes, {name} needs one place for a number, as in train-%05d.tar")
        before, after = name[: places[0].start()], name[places[0].end() :]
        if before[-1:].isdigit() or after[:1].isdigit():
            raise ValueError(f"the place for the number in {name} touches a digit; put a dash between them")
        return cls(folder, before, places[0][0], after)

    @property
    def manifest(self) -> str:
        return os.path.join(self.folder, manifest_name(self.before, self.after))

    def path(self, number: int) -> str:
        return os.path.join(self.folder, self.before + self.place % number + self.after)

    def matches(self, name: str) -> bool:
        return bool(re.fullmatch(f"{re.escape(self.before)}[0-9]+{re.escape(self.after)}", name))

    def existing(self) -> list[str]:
        """The files that a reader would take for shards of this set."""
        with contextlib.suppress(FileNotFoundError):
            return [
                os.path.join(self.folder, name) for name in sorted(os.listdir(self.folder or ".")) if self.matches(name)
            ]
        return []


class Record(NamedTuple):
    """What an output has accepted, on its way into a shard."""

    content: Any  # Bytes, or a table of Arrow's.
    key: Any = None
    rows: int = 1
    members: Sequence[Member] = ()  # For a tar's index.


class Unwritable(ValueError, TypeError):
    """A row holds what its format cannot. It is both errors, as callers may expect either for a bad value."""


class Output:
    """The files of one data set. A subclass says how samples are encoded, and how their index is written.

    `index` is a path, True for the usual name beside each file, or False.
    """

    format: ClassVar[Format]
    stores_keys = False
    _end_bytes = 0  # What `_end` adds to a shard.

    def __init__(self, path: StrPath, shard_bytes: int | None, index: str | bool = True) -> None:
        self.path, self._index = output_path("path", path), index
        self.shard_bytes = None if shard_bytes is None else integer("shard_bytes", shard_bytes, 1)
        self._pattern = ShardPattern.of(self.path) if self.shard_bytes else None
        compressor_for(self.path)  # This reports a missing extra before any work is done.
        self.count = 0
        self._claim: Claim | None = None
        self._files: list[IndexedFile] = []
        self._finished: list[ListedShard] = []
        self._has_marked_early = False
        self._journal: Journal | None = None
        self._keeps_finished = False  # Whether finished shards outlast a failure.
        self._latest: Any = None  # The encoded row that is being stored.
        self._ends: list[Any] = []  # The first and the last such row of the shard under way.
        self._end_digests: list[list[str]] = []  # Theirs, for each finished shard.

    @property
    def settings(self) -> list[Any]:
        """What must be the same for a write to go on from another."""
        return [os.path.basename(self.path), self.shard_bytes]

    @property
    def _state(self) -> Any:
        """What it has learnt from the rows so far, as JSON's values. `_adopt` takes that back."""
        return None

    @staticmethod
    def encode(sample: Sample) -> Any:
        """The work on a sample that needs nothing of those before it. Workers do this, in any order."""
        return sample

    def encoder(self) -> Callable[[list[Sample]], list[Any]]:
        """What encodes a run of samples. It can be pickled."""
        return partial(encoded_each, self.encode)

    def add(self, encoded: Any, *, keeps_keys: bool) -> None:
        """One result of `encoder`. Without `keeps_keys`, a format that stores keys numbers its records."""
        self._latest = encoded
        self.append(as_misfit(self._record_of, encoded, keeps_keys))

    def _record_of(self, encoded: Any, keeps_keys: bool) -> Record:
        return Record(encoded)

    def refusal(self, misfit: Misfit, row: int) -> Exception:
        return Unwritable(f"{self.path}, row {row}: {misfit}")

    def begin_set(self, source: Any, versions: Any, *, resumes: bool) -> list[tuple[int, int]]:
        """Keep a journal. If it `resumes`, take over the finished shards, and give the first and last row of each."""
        assert self._pattern is not None
        self._claim = claim = Claim(os.path.realpath(self.path), clears=not resumes)
        about = {
            "another source": source,
            "other settings": self.settings,
            "another version of a source file": versions,
        }
        journal = Journal(claim, about)
        if resumes and claim.is_shared:
            raise ValueError(f"another write of {self.path} is under way, so this one cannot resume it")
        shards: list[Finished] = []
        for shard in journal.finished() if resumes else ():
            path = self._pattern.path(len(shards))
            if not is_whole(shard, [path, *self.format.index_names(path)][: len(shard.names)], claim):
                break
            shards.append(shard)
            self._adopt(self._new_file(path, [os.path.join(claim.folder, name) for name in shard.names]), shard)
        self._journal, self._keeps_finished = journal, resumes
        if resumes:
            journal.start_from(shards)
            claim.clear()
        edges = itertools.accumulate((shard.listed.records for shard in shards), initial=0)
        return [(first, end - 1) for first, end in itertools.pairwise(edges) if first < end]

    def _adopt(self, file: IndexedFile, shard: Finished) -> None:
        for each in file.files:
            each.claim.own(each.name)
        file.count = shard.listed.records
        self.count += file.count
        self._files.append(file)
        self._finished.append(shard.listed)
        self._end_digests.append(shard.ends)

    def has_row(self, number: int, encoded: Any, *, is_last: bool) -> bool:
        """Whether this is the first or the last row of a finished shard."""
        return self._end_digests[number][is_last] == digest_of(encoded)

    def send_to(self, file: IndexedFile) -> None:
        """Write to this file, and make none."""
        self._files = [file]

    def create(self) -> None:
        if not self._files:
            self._begin_shard()

    def append(self, record: Record) -> None:
        self.create()
        if len(self._finished) == len(self._files) or self._is_full(self._files[-1], value_bytes(record.content)):
            self._finish_shard()
            self._begin_shard()
        self._ends = [self._ends[0] if self._ends else self._latest, self._latest]
        file = self._files[-1]
        self._list(file, record)
        self._put(file, record)
        self._files[-1].count += record.rows
        self.count += record.rows

    def _is_full(self, file: IndexedFile, nbytes: int) -> bool:
        """Whether a record of this size belongs in the next shard."""
        return bool(self.shard_bytes and file.count and file.size + nbytes + self._end_bytes > self.shard_bytes)

    def finish(self) -> None:
        """Complete the files under their temporary names. No record may follow."""
        self.create()
        self._finish_shard()

    def commit(self) -> None:
        self.finish()
        with uninterrupted():  # The first step breaks an old set, so stopping after it would leave neither.
            if self._pattern is None:
                self._files[0].commit()
            else:
                self._commit_set(self._pattern)
            self._keeps_finished = False
            self.discard()

    def discard(self) -> None:
        """Remove whatever has not been committed."""
        if self._keeps_finished and self._finished and self._claim and self._journal:
            self._claim.leaves_files = True
            self._claim.disown(self._journal.path)
            for file in self._files[: len(self._finished)]:
                for each in file.files:
                    each.keep()
        for file in self._files:
            for each in file.files:
                each.discard()
        if self._has_marked_early and self._pattern is not None:
            with contextlib.suppress(OSError):
                os.remove(self._pattern.manifest)
                os.rmdir(os.path.dirname(self._pattern.manifest))
            self._has_marked_early = False
        if self._claim is not None:
            self._claim.release()

    def set_aside(self) -> str:
        """Keep what has not been committed in a hidden folder, and return that."""
        assert self._claim is not None
        self._finish_shard()
        folder = self._claim.hidden_name(self.path, "unclosed")
        os.mkdir(folder)
        for file in self._files:
            for each in file.files:
                each.move_to(folder)
        self._has_marked_early = False
        return folder

    def _begin_shard(self) -> None:
        file = self._new_file(self.path if self._pattern is None else self._pattern.path(len(self._files)))
        self._files.append(file)
        if self._pattern is not None and len(self._files) == 1 and file.data.name == file.data.path:
            # This file system cannot rename, so the shards are in view from the start.
            # A manifest that is already there makes `_store` fail, and is not this writer's to remove.
            self._has_marked_early = not os.path.lexists(self._pattern.manifest)
            self._journal = None
            if self._keeps_finished:
                raise ValueError(f"resume=True needs a file system that can rename, unlike that of {self.path}")
            self._store(self._pattern, Manifest([], finished=False))

    def _new_file(self, path: str, finished: Sequence[str] = ()) -> IndexedFile:
        self._claim = self._claim or Claim(os.path.realpath(self.path))
        return IndexedFile(path, self._index, self.format, self._claim, finished)

    def _finish_shard(self) -> None:
        if len(self._finished) < len(self._files):
            self._end(self._files[-1])
            self._finished.append(self._files[-1].finish())
            self._end_digests.append(self._digests_of(self._ends) if self._journal else [])
            self._ends = []
            self._note(len(self._finished) - 1)

    def _digests_of(self, ends: list[Any]) -> list[str]:
        return list(map(digest_of, ends))

    def _replace_finished(self, number: int, file: IndexedFile) -> None:
        earlier = self._files[number]
        self._finished[number] = file.finish()
        self._files[number] = file
        self._note(number)
        earlier.data.discard()

    def _note(self, number: int) -> None:
        if self._journal is not None:
            names = [os.path.basename(each.name) for each in self._files[number].files]
            self._journal.note(number, Finished(names, self._finished[number], self._end_digests[number], self._state))

    def _commit_set(self, pattern: ShardPattern) -> None:
        """Readers refuse the set from before the first shard is replaced until the last old one is gone."""
        own = {shard.name for shard in self._finished}
        # Only what the old manifest lists is deleted, whatever other files are called.
        earlier = stored_manifest(pattern.manifest) or Manifest([])
        outdated = [shard.name for shard in earlier.shards if pattern.matches(shard.name) and shard.name not in own]
        try:
            self._replace_shards(pattern, outdated)
        except OSError as error:
            with contextlib.suppress(OSError):
                error.add_note(f"The shards that did not get their names are in {self.set_aside()}.")
            raise
        if strays := [path for path in pattern.existing() if os.path.basename(path) not in own]:
            path = strays[0]
            warn(
                f"{path} is named like these shards but is not one of them, so readers refuse the set until it is gone"
            )

    def _replace_shards(self, pattern: ShardPattern, outdated: list[str]) -> None:
        if not self._has_marked_early:
            names = [shard.name for shard in self._finished] + outdated
            self._store(pattern, Manifest(list(map(ListedShard, names)), finished=False))
        for file in self._files:
            file.commit()
        for path in (os.path.join(pattern.folder, name) for name in outdated):
            for each in *indexes_of(path, self.format), path:
                Path(each).unlink(missing_ok=True)
        Path(former_place(pattern.manifest)).unlink(missing_ok=True)
        if self._has_marked_early:
            Path(pattern.manifest).unlink(missing_ok=True)
        self._store(pattern, Manifest(self._finished))
        self._has_marked_early = False

    def _store(self, pattern: ShardPattern, manifest: Manifest) -> None:
        with replacing(pattern.manifest, self._claim) as file:
            file.write(manifest.encode())

    def _list(self, file: IndexedFile, record: Record) -> None:
        """Note the record that is about to be written, for the index."""

    def _put(self, file: IndexedFile, record: Record) -> None:
        file.write(record.content)

    def _end(self, file: IndexedFile) -> None:
        """Write whatever follows the last record."""


def stored_manifest(path: str) -> Manifest | None:
    """From its own place or its former one. None if there is no sound one."""
    for place in path, former_place(path):
        with contextlib.suppress(FileNotFoundError, FormatError):
            return parse_manifest(Path(place).read_bytes())
    return None


def as_misfit(work: Callable[..., Any], *arguments: Any) -> Any:
    """Call `work` for one row, and turn its errors into a `Misfit`, to which `write` adds the row's number."""
    try:
        return work(*arguments)
    except Misfit:
        raise
    except (ValueError, TypeError) as error:
        raise Misfit(f"cannot be stored: {error}") from error


def encoded_each(encode: Callable[[Sample], Any], samples: list[Sample]) -> list[Any]:
    encoded: list[Any] = []
    try:
        for sample in samples:
            encoded.append(as_misfit(encode, sample))
    except Misfit as misfit:
        misfit.row = len(encoded)
        raise
    return encoded
