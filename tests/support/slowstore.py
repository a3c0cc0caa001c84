"""Serve a folder on loopback as if it were a distant object store: slow and, on demand, broken.

    with SlowStore("data") as store:                # its own process
        read_something(store.url + "/train.rec")    # plain HTTP with ranges, or
        run(["tool", "s3://data/train.rec"], env={**os.environ, **store.environment})
        store.fail(503)           # every request gets this status, until store.fail(0)
        store.cut(50)             # one body in 50 breaks off half-way
        store.tail(200, ms=1000)  # one request in 200 takes that much longer
        store.hang(True)          # no request is answered, until store.hang(False)
        print(store.counters())

The defaults resemble S3 from a small instance: 30 ms to the first byte, 50 MB/s a connection,
200 MB/s in all, and any number of requests at once. It answers GET, HEAD and ListObjectsV2,
honours Range and If-Match, and checks no signature. It is for speed and faults: test the
protocol against a real S3 server.
"""

import asyncio
import itertools
import mmap
import os
import socket
import subprocess
import sys
import tempfile
import time
from email.utils import formatdate
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET = "data"
PIECE = 256 << 10
LINK = ("latency_us", "bytes_per_s", "connection_bytes_per_s")
FAULTS = ("fail_status", "hang", "cut_every", "tail_every", "tail_us")
COUNTERS = ("requests", "bytes", "connections", "failures", "in_flight", "peak_in_flight")
FIELDS = LINK + FAULTS + COUNTERS


class State:
    """Numbers that both processes see."""

    def __init__(self, path: str | Path) -> None:
        with open(path, "r+b") as file:
            self._numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._places = {name: place for place, name in enumerate(FIELDS)}

    def __getitem__(self, name: str) -> int:
        return self._numbers[self._places[name]]

    def __setitem__(self, name: str, value: int) -> None:
        self._numbers[self._places[name]] = value


class SlowStore:
    def __init__(
        self, source: str | Path, latency_ms: float = 30, mb_per_s: float = 200, connection_mb_per_s: float = 50
    ) -> None:
        self._source = Path(source).resolve()
        self._file = tempfile.NamedTemporaryFile(prefix="slowstore-")  # noqa: SIM115
        self._file.truncate(8 * len(FIELDS))
        self._state = State(self._file.name)
        for name, value in zip(LINK, (latency_ms * 1e3, mb_per_s * 1e6, connection_mb_per_s * 1e6), strict=True):
            self._state[name] = int(value)

    def __enter__(self) -> "SlowStore":
        with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
            self.endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
            command = [sys.executable, __file__, self._source, self._file.name, str(listener.fileno())]
            self._server = subprocess.Popen(command, pass_fds=[listener.fileno()], stdin=subprocess.PIPE)
        self.url = f"{self.endpoint}/{BUCKET}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "S3_ENDPOINT_URL": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._server.kill()
        self._server.communicate()
        self._file.close()

    def fail(self, status: int) -> None:
        self._state["fail_status"] = status

    def hang(self, on: bool) -> None:
        self._state["hang"] = on

    def cut(self, every: int) -> None:
        self._state["cut_every"] = every

    def tail(self, every: int, ms: float = 0) -> None:
        self._state["tail_every"], self._state["tail_us"] = every, int(ms * 1e3)

    def counters(self) -> dict[str, int]:
        return {name: self._state[name] for name in COUNTERS}


class Server:
    def __init__(self, root: str, state: State) -> None:
        self._root, self._state, self._numbers, self._link_free = Path(root), state, itertools.count(1), 0.0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        state = self._state
        state["connections"] += 1
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                state["requests"] += 1
                state["in_flight"] += 1
                state["peak_in_flight"] = max(state["peak_in_flight"], state["in_flight"])
                try:
                    await self._answer(writer, *first.split()[:2], headers)
                finally:
                    state["in_flight"] -= 1
                if headers.get("connection", "").lower() == "close":
                    break
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.close()

    async def _answer(self, writer: asyncio.StreamWriter, method: str, target: str, headers: dict[str, str]) -> None:
        state, number, address = self._state, next(self._numbers), urlsplit(target)
        late = state["tail_every"] and number % state["tail_every"] == 0
        await asyncio.sleep((state["latency_us"] + late * state["tail_us"]) / 1e6)
        while state["hang"]:
            await asyncio.sleep(0.02)

        def reply(status: int, body: bytes = b"", length: int | None = None, more: str = "") -> None:
            head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(body) if length is None else length}\r\n{more}\r\n"
            writer.write(head.encode() + (b"" if method == "HEAD" else body))

        def refuse(status: int, code: str) -> None:
            reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

        bucket, _, key = unquote(address.path).lstrip("/").partition("/")
        path = self._root / key
        if state["fail_status"]:
            state["failures"] += 1
            return refuse(
                state["fail_status"], {403: "AccessDenied", 503: "SlowDown"}.get(state["fail_status"], "InternalError")
            )
        if bucket == BUCKET and not key:
            return reply(200, self._listing({name: value for name, (value,) in parse_qs(address.query).items()}))
        if bucket != BUCKET or ".." in key.split("/") or key.startswith("/") or not path.is_file():
            return refuse(404, "NoSuchKey")
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            size, start, end = status.st_size, 0, status.st_size
            if headers.get("if-match", tag(status)).strip('"') != tag(status).strip('"'):
                return refuse(412, "PreconditionFailed")
            modified = formatdate(status.st_mtime, usegmt=True)
            more = f"ETag: {tag(status)}\r\nLast-Modified: {modified}\r\nAccept-Ranges: bytes\r\n"
            if wanted := headers.get("range"):
                low, _, high = wanted.removeprefix("bytes=").partition("-")
                start, end = (
                    (int(low), min(int(high) + 1, size) if high else size) if low else (max(size - int(high), 0), size)
                )
                if start >= size:
                    return refuse(416, "InvalidRange")
                more += f"Content-Range: bytes {start}-{end - 1}/{size}\r\n"
            reply(206 if wanted else 200, length=end - start, more=more)
            if method != "HEAD":
                cut = state["cut_every"] and number % state["cut_every"] == 0
                await self._send(writer, file.fileno(), start, (start + end) // 2 if cut else end)
                if cut:
                    state["failures"] += 1
                    raise ConnectionError

    async def _send(self, writer: asyncio.StreamWriter, descriptor: int, start: int, end: int) -> None:
        state, connection_free = self._state, time.monotonic()
        for offset in range(start, end, PIECE):
            piece, now = os.pread(descriptor, min(PIECE, end - offset), offset), time.monotonic()
            self._link_free = max(self._link_free, now - 0.005) + len(piece) / state["bytes_per_s"]
            connection_free += len(piece) / state["connection_bytes_per_s"]
            if (wait := max(self._link_free, connection_free) - now) > 0.001:
                await asyncio.sleep(wait)
            writer.write(piece)
            state["bytes"] += len(piece)
            await writer.drain()

    def _listing(self, query: dict[str, str]) -> bytes:
        prefix, after = query.get("prefix", ""), query.get("continuation-token", query.get("start-after", ""))
        folder = self._root / prefix.rpartition("/")[0]  # A real store takes no time for the keys of other folders.
        names = (path.relative_to(self._root).as_posix() for path in folder.rglob("*") if path.is_file())
        names = {name for name in names if name.startswith(prefix)}
        if query.get("delimiter"):
            names = {prefix + "".join(name[len(prefix) :].partition("/")[:2]) for name in names}
        names = sorted(name for name in names if name > after)
        page, parts = names[: min(int(query.get("max-keys", 1000)), 1000)], []
        for name in page:
            if name.endswith("/"):
                parts.append(f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>")
                continue
            status = (self._root / name).stat()
            when = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
            parts.append(
                f"<Contents><Key>{escape(name)}</Key><Size>{status.st_size}</Size><ETag>{tag(status)}</ETag>"
                f"<LastModified>{when}</LastModified></Contents>"
            )
        if more := len(names) > len(page):
            parts.append(f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>")
        return (
            f"<ListBucketResult><Name>{BUCKET}</Name><KeyCount>{len(page)}</KeyCount>"
            f"<IsTruncated>{str(more).lower()}</IsTruncated>{''.join(parts)}</ListBucketResult>"
        ).encode()


def tag(status: os.stat_result) -> str:
    return f'"{status.st_size:x}-{status.st_mtime_ns:x}"'


async def main(root: str, state_file: str, descriptor: str) -> None:
    await asyncio.start_server(
        Server(root, State(state_file)).serve, sock=socket.socket(fileno=int(descriptor)), backlog=4096
    )
    await asyncio.to_thread(sys.stdin.read)  # until the owner is gone
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
