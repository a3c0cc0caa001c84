"""Send many GET requests at once from the calling thread, through libcurl."""

from __future__ import annotations

import contextlib
import os
import selectors
import socket
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aioiter._core.extras import needs_extra

with needs_extra("cloud", "reading a URL"):
    import pycurl

_CONNECT_SECONDS, _STALL_SECONDS = 10, 20
_ERROR_BYTES = 64 << 10  # There must be room for an error's text, however little was asked for.
_RECEIVE_BYTES = 128 << 10


class Address(NamedTuple):
    """Where to ask for something, with the credentials for that host. It never goes into a message."""

    url: str
    headers: tuple[str, ...] = ()
    proxy: str = ""
    verify: str | bool = True  # A file of certificates, or whether to check against the usual ones.
    resolves: bool = False  # It is asked without a range, in the hope of a redirect.


@dataclass(eq=False)
class Exchange:
    """One request and, once it is finished, its answer."""

    address: Address
    span: tuple[int, int] | None  # The offset and size of a range.
    sink: Callable[[Exchange, bytes], int | None] | None = None  # It takes the body, which is then not kept.
    started: float = 0
    lines: list[bytes] = field(default_factory=list)
    pieces: list[bytes] = field(default_factory=list)
    status: int = 0
    failure: int = 0  # libcurl's code.
    explanation: str = ""
    refused_wait: float = 0  # The seconds that the server has asked to wait, if that was too long.

    def header(self, name: str) -> str:
        prefix = name.encode() + b":"
        for line in reversed(self.lines):
            if line[: len(prefix)].lower() == prefix:
                return line[len(prefix) :].strip().decode("latin-1")
        return ""

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.pieces))

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces)


class Client:
    """Open connections, and the requests that are running on them.

    One thread may use it, and any may interrupt that.
    """

    def __init__(self) -> None:
        self.running: dict[Exchange, Any] = {}
        self._idle: list[Any] = []
        # `select` cannot watch descriptors from 1,024 up, and an epoll instance would be shared with forked children.
        self._sockets = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._due = [float("inf")]
        self._multi = self._new_multi()
        self.connections = 0  # At most so many are open.
        self._bell, self._ringer = pair = socket.socketpair()
        self._ringer.setblocking(False)
        self._sockets.register(self._bell, selectors.EVENT_READ)
        self._closers = [weakref.finalize(self, each.close) for each in pair]
        _clients.add(self)

    def _new_multi(self) -> Any:
        multi = pycurl.CurlMulti()
        multi.setopt(pycurl.M_SOCKETFUNCTION, _watcher(self._sockets))
        multi.setopt(pycurl.M_TIMERFUNCTION, _timer(self._due))
        return multi

    def keep_at_most(self, connections: int) -> None:
        """libcurl closes a spare connection only when a request ends, so an idle client gives up all of them."""
        if not self.running and self.connections > connections:
            self._multi.close()
            self._multi, self.connections = self._new_multi(), 0
        self._multi.setopt(pycurl.M_MAXCONNECTS, max(connections, 1))

    def start(self, exchange: Exchange) -> None:
        handle = self._idle.pop() if self._idle else _new_handle()
        if handle.address is not (address := exchange.address):
            handle.setopt(pycurl.URL, address.url)
            handle.setopt(pycurl.HTTPHEADER, ["Accept-Encoding: identity", *address.headers])
            handle.setopt(pycurl.PROXY, address.proxy)
            handle.setopt(pycurl.SSL_VERIFYPEER, bool(address.verify))
            handle.setopt(pycurl.SSL_VERIFYHOST, 2 * bool(address.verify))
            if isinstance(address.verify, str):
                handle.setopt(pycurl.CAPATH if os.path.isdir(address.verify) else pycurl.CAINFO, address.verify)
            handle.address = address
        offset, size = exchange.span or (0, 0)
        handle.setopt(pycurl.MAXFILESIZE_LARGE, size and max(size, _ERROR_BYTES))
        if size and not address.resolves:
            handle.setopt(pycurl.RANGE, f"{offset}-{offset + size - 1}")
        else:
            handle.unsetopt(pycurl.RANGE)
        sink = exchange.sink
        handle.setopt(pycurl.WRITEFUNCTION, (lambda piece: sink(exchange, piece)) if sink else exchange.pieces.append)
        handle.setopt(pycurl.HEADERFUNCTION, exchange.lines.append)
        handle.exchange, self.running[exchange] = exchange, handle
        self._multi.add_handle(handle)
        self.connections = max(self.connections, len(self.running))

    def stop(self, exchange: Exchange) -> None:
        handle = self.running.pop(exchange)
        self._multi.remove_handle(handle)
        handle.exchange = None
        handle.setopt(pycurl.WRITEFUNCTION, len)  # The handle would keep the body alive.
        self._idle.append(handle)

    def interrupt(self) -> None:
        """End a `poll` that is waiting."""
        with contextlib.suppress(OSError):
            self._ringer.send(b"!")

    def poll(self, seconds: float) -> list[Exchange]:
        """Move what bytes there are, waiting at most this long for some. Returns the requests that have finished."""
        for key, events in self._sockets.select(max(min(seconds, self._due[0] - time.monotonic()), 0)):
            if key.fileobj is self._bell:
                self._bell.recv(4096)
                continue
            readable, writable = events & selectors.EVENT_READ, events & selectors.EVENT_WRITE
            self._multi.socket_action(key.fd, pycurl.CSELECT_IN * bool(readable) | pycurl.CSELECT_OUT * bool(writable))
        if time.monotonic() >= self._due[0]:
            self._due[0] = time.monotonic() + seconds
            self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, succeeded, failed = self._multi.info_read()
        finished = []
        outcomes: list[tuple[Any, int, str]] = [*((handle, 0, "") for handle in succeeded), *failed]
        for handle, failure, explanation in outcomes:
            finished.append(exchange := handle.exchange)
            exchange.status, exchange.failure = handle.getinfo(pycurl.RESPONSE_CODE), failure
            exchange.explanation = explanation
            self.stop(exchange)
        return finished

    def close(self) -> None:
        self.connections = 0
        self._multi.close()
        for close in self._closers:
            close()
        for handle in self._idle:
            handle.close()


def _new_handle() -> Any:
    handle: Any = pycurl.Curl()
    handle.address = None
    handle.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
    handle.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)  # A connection each is what fills a link.
    handle.setopt(pycurl.PATH_AS_IS, 1)  # To an object store, ".." is a name like any other.
    handle.setopt(pycurl.NOSIGNAL, 1)
    handle.setopt(pycurl.USERAGENT, "aioiter")
    handle.setopt(pycurl.BUFFERSIZE, _RECEIVE_BYTES)
    handle.setopt(pycurl.CONNECTTIMEOUT, _CONNECT_SECONDS)
    handle.setopt(pycurl.LOW_SPEED_LIMIT, 1)
    handle.setopt(pycurl.LOW_SPEED_TIME, _STALL_SECONDS)
    return handle


def _watcher(sockets: selectors.BaseSelector) -> Callable[..., None]:
    def watch(wanted: int, descriptor: int, *_: object) -> None:
        if descriptor in sockets.get_map():
            sockets.unregister(descriptor)
        if wanted in (pycurl.POLL_IN, pycurl.POLL_OUT, pycurl.POLL_INOUT):
            reading, writing = wanted != pycurl.POLL_OUT, wanted != pycurl.POLL_IN
            sockets.register(descriptor, selectors.EVENT_READ * reading | selectors.EVENT_WRITE * writing)

    return watch


def _timer(due: list[float]) -> Callable[[int], None]:
    def set_timer(milliseconds: int) -> None:
        due[0] = float("inf") if milliseconds < 0 else time.monotonic() + milliseconds / 1000

    return set_timer


# A forked child must never free its parent's clients, since that would say goodbye on connections that are in use.
_clients: weakref.WeakSet[Client] = weakref.WeakSet()
_inherited: list[Client] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_clients))
