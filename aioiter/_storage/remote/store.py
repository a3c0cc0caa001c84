"""The `Store` for URLs."""

from __future__ import annotations

import contextlib
import errno
import secrets
import tempfile
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import partial
from xml.etree.ElementTree import ParseError

from aioiter._core import progress
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import StorageError
from aioiter._core.read_plan import ReadPlan
from aioiter._core.urls import reveal, scheme_of
from aioiter._storage.copies import Copies
from aioiter._storage.options import ReadOptions, with_overrides
from aioiter._storage.remote.answers import stated_size, version_of
from aioiter._storage.remote.client import Exchange
from aioiter._storage.remote.fetching import Fetcher, Wanted
from aioiter._storage.remote.services import bucket_and_key
from aioiter._storage.retry import changed, require_same_version
from aioiter._storage.store import FileInfo, FolderEntry, Reads, Store, single_read
from aioiter._threads.forks import Lazy, ProcessLocal

_PLAN = ReadPlan(
    "requests",
    concurrency=128,
    jobs=10,
    job_bytes=3 << 20,
    request_bytes=1 << 20,
    gap_bytes=128 << 10,
    seek_bytes=64 << 10,
)
_HEAD_BYTES, _KEPT_HEADS = 32 << 10, 256
_INDEX_HEAD_BYTES = 256 << 10  # An index is wanted whole, and most are smaller than this.
_REFUSES_RANGE = "the server refuses a range that lies within the file"


class RemoteStore(Store):
    """The files of one scheme. Every answer is compared with the version that was asked for, before it is used."""

    def __init__(self, scheme: str, options: ReadOptions) -> None:
        self._scheme, self._plan = scheme, with_overrides(_PLAN, options)
        self._fetcher = ProcessLocal(partial(Fetcher, scheme, options.storage_options or {}, self._plan.concurrency))
        self._heads: OrderedDict[FileInfo, bytes] = OrderedDict()  # A file's start is wanted right after its size.
        # Where a server ignores ranges: each file's local copy, and the version that was downloaded.
        self._downloads: dict[str, Lazy[FileInfo]] = {}
        self._downloaded: dict[str, FileInfo] = {}
        self._copies: Copies[RemoteStore] = Copies(None)
        self._is_closed = False
        headers = (options.storage_options or {}).get("headers") or {}
        self._headers = sorted(f"{name}: {value}" for name, value in headers.items())

    @property
    def requests(self) -> int:
        return self._fetcher().pump.requests

    def stat(self, name: str, cancel: CancelToken) -> FileInfo:
        self._check(name)
        if not self._scheme.startswith("http") and (name.endswith("/") or not bucket_and_key(name)[1]):
            raise IsADirectoryError(errno.EISDIR, "this is a folder, and not a file", name)
        if name not in self._downloads:
            size = _INDEX_HEAD_BYTES if name.endswith(".idx") else _HEAD_BYTES
            answer = self._fetch_one(Wanted(name, (0, size)), cancel)
            if answer.status == 416:  # The file may be empty, but only a successful answer can show that.
                size = min(stated_size(answer), size)
                answer = self._fetch_one(Wanted(name, (0, size) if size else None), cancel)
            if answer.status == 416:
                raise StorageError(errno.EPROTO, _REFUSES_RANGE, name)
            if not answer.failure:
                file = version_of(answer, name, self._headers)
                if not file.size and self._is_folder(name, answer, cancel):
                    raise IsADirectoryError(errno.EISDIR, "this is a folder, and not a file", name)
                self._heads[file] = answer.body if file.size else b""
                if len(self._heads) > _KEPT_HEADS:
                    self._heads.popitem(last=False)
                return file
        self._copy_of(name, cancel)
        return self._downloaded[name]

    def _is_folder(self, name: str, answer: Exchange, cancel: CancelToken) -> bool:
        """Azure's hierarchical namespace, and some tools elsewhere, keep an empty object for each folder."""
        if answer.header("x-ms-meta-hdi_isfolder").lower() == "true":
            return True
        with contextlib.suppress(PermissionError, FileNotFoundError):
            return self._scheme != "hf" and bool(self.list(name, cancel))
        return False

    def list(self, folder: str, cancel: CancelToken) -> Sequence[FolderEntry]:
        folder, page, found = folder.removesuffix("/") + "/", "", []
        while True:
            answer = self._fetch_one(Wanted(folder, page=page), cancel)
            try:
                entries, following = self._fetcher().addresses.service.entries(answer)
            except (ParseError, ValueError, LookupError, TypeError, AttributeError):
                raise StorageError(
                    errno.EPROTO, "the server's answer is no listing; check the endpoint", folder
                ) from None
            # A key that ends in a slash is the mark that some tools leave for the folder itself.
            entries = [entry for entry in entries if entry.kind == "folder" or not entry.name.endswith("/")]
            found += [each._replace(name=each.name.removesuffix("/").rpartition("/")[2]) for each in entries]
            if following in ("", page):
                return [entry for entry in found if entry.name]
            page = following

    def plan(self, name: str, cancel: CancelToken) -> ReadPlan:
        return self._plan

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        self._check(reads.first_file.name)
        cancel.raise_if_cancelled()
        buffer, files = reads.buffer.data, [reads.files[number] for number in reads.file_numbers.tolist()]
        starts, wanted = reads.starts.tolist(), []
        for row, (file, offset, size) in enumerate(
            zip(files, reads.offsets.tolist(), reads.sizes.tolist(), strict=True)
        ):
            if not reads.fresh and offset + size <= len(head := self._heads.get(file, b"")):
                buffer[starts[row] : starts[row] + size] = head[offset : offset + size]
            elif file.name in self._downloads:
                copy = self._copy_of(file.name, cancel)
                require_same_version(file, self._downloaded[file.name])
                into = reads.buffer[starts[row] : starts[row] + size]
                self._copies.read(single_read(copy, offset, size, into), self, cancel)
            else:
                wanted.append(Wanted(file.name, (offset, size), row, was_there=True))
                continue
            reads.done[row] = True
        try:
            while wanted:
                asked, wanted = wanted, []
                for item, answer in self._fetcher().fetch(asked, cancel):
                    if answer.status == 200:
                        self._downloads.setdefault(item.name, Lazy())
                        break
                    require_same_version(files[item.number], version_of(answer, item.name))
                    if answer.status == 416:
                        raise StorageError(errno.EPROTO, _REFUSES_RANGE, item.name)
                    row, end = item.number, int(reads.offsets[item.number] + reads.sizes[item.number])
                    for piece in answer.pieces:
                        buffer[starts[row] : starts[row] + len(piece)] = piece
                        starts[row] += len(piece)
                    if left := int(reads.starts[row] + reads.sizes[row]) - starts[row]:
                        wanted.append(Wanted(item.name, (end - left, left), row, was_there=True))
                    else:
                        reads.done[row] = True
        except FileNotFoundError as error:
            raise changed(error.filename, "it was deleted") from None
        if not reads.done.all():  # The server has turned out to ignore ranges.
            self.read(reads.take(~reads.done), cancel)
            reads.done[:] = True

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        contents = [b""] * len(names)
        wanted = [Wanted(self._check(name), number=number) for number, name in enumerate(names)]
        for item, answer in self._fetcher().fetch(wanted, cancel):
            contents[item.number] = answer.body
        return contents

    def location(self, name: str) -> str:
        return reveal(name).plain if self._scheme.startswith("http") else name

    def release(self, file: FileInfo) -> None:
        self._heads.pop(file, None)

    def close(self) -> None:
        self._is_closed = True
        self._fetcher().pump.close()
        self._heads.clear()
        self._downloads = {}
        self._copies.close()

    def _check(self, name: str) -> str:
        if self._is_closed:
            raise ValueError("the reader is closed")
        if scheme_of(name) != self._scheme:
            raise PermissionError(errno.EACCES, "a list that is read from a URL may not name a local file", name)
        return name

    def _fetch_one(self, item: Wanted, cancel: CancelToken) -> Exchange:
        ((_, answer),) = self._fetcher().fetch([item], cancel)
        return answer

    def _copy_of(self, name: str, cancel: CancelToken) -> FileInfo:
        def add() -> FileInfo:
            # Only the download shows which version it is of, so no other reader can be given this copy.
            own = secrets.token_hex(16)
            copy = self._copies.add(
                FileInfo(name, 0, ()), own, own, lambda store, token: store._download(name, token), self, cancel
            )
            total = sum(file.size for file in self._downloaded.copy().values())
            self._copies.require_room(total, "the server ignores ranges, so its files are downloaded whole")
            return copy

        return self._downloads.setdefault(name, Lazy()).get(add)

    def _download(self, name: str, cancel: CancelToken) -> Iterator[bytes]:
        """The thread of all requests writes to a plain file, as it must not wait for room among the copies."""
        copy = tempfile.TemporaryFile(prefix="aioiter-")  # noqa: SIM115
        bars: dict[Exchange, progress.Progress | None] = {}
        failures = []

        def write(answer: Exchange, piece: bytes) -> int | None:
            if answer not in bars:
                status = next(line for line in reversed(answer.lines) if line.startswith(b"HTTP/")).split()[1]
                length, what = answer.header("content-length"), f"downloading {name}, as its server ignores ranges"
                bars[answer] = (
                    progress.begin(what, int(length) if length.isdecimal() else None) if status == b"200" else None
                )
            if (bar := bars[answer]) is not None:
                bar.update(len(piece))
                try:
                    copy.write(piece)
                    copy.flush()
                except OSError as error:
                    failures.append(error)
                    return 0  # This stops the transfer.
            return None

        try:
            file = version_of(self._fetch_one(Wanted(name, sink=write), cancel), name, self._headers, copy.tell())
            require_same_version(self._downloaded.setdefault(name, file), file)
            copy.seek(0)
            yield from iter(partial(copy.read, 1 << 20), b"")
        except BaseException:
            for error in failures:
                reason = f"{error.strerror}, while downloading {name} here; set TMPDIR to a folder with room"
                raise StorageError(error.errno, reason, tempfile.gettempdir()) from error
            raise
        finally:
            with contextlib.suppress(OSError):
                copy.close()
            for bar in bars.values():
                if bar is not None:
                    bar.close()
