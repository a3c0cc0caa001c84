"""Run many requests to their end: within the depth, through redirects, and with stragglers sent twice."""

from __future__ import annotations

import errno
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import MaybeAbsent, StorageError
from aioiter._storage.remote import answers
from aioiter._storage.remote.addresses import Addresses
from aioiter._storage.remote.client import Address, Client, Exchange
from aioiter._storage.remote.pacing import Pacing

_TICK_SECONDS, _WAITING_TICK_SECONDS = 0.02, 0.004
_MOST_REDIRECTS, _MOST_RENEWALS, _MOST_FAILURES = 10, 2, 8
_LONGEST_PAUSE = 30


@dataclass(eq=False)
class Wanted:
    """A range of a file, all of it, or a page of a folder's listing."""

    name: str
    span: tuple[int, int] | None = None
    number: int = 0  # For the caller.
    page: str | None = None
    sink: Callable[[Exchange, bytes], int | None] | None = None
    was_there: bool = False
    address: Address | None = None  # Where it was redirected to.
    redirects: int = 0
    renewals: int = 0
    exchanges: list[Exchange] = field(default_factory=list)


class Fetcher:
    """Serves the threads of one store in one process."""

    def __init__(self, scheme: str, options: Mapping[str, Any], depth: int) -> None:
        self.addresses, self.pacing = Addresses(scheme, options), Pacing(depth)
        self.requests = 0
        self._idle: list[Client] = []
        self._has_worked = self._is_closed = False

    def fetch(self, wanted: Sequence[Wanted], cancel: CancelToken) -> Generator[tuple[Wanted, Exchange], None, None]:
        """The successful answers, as they come. After a failure that may pass, the others still come first.

        The iterator must be closed.
        """
        waiting, failures = deque(wanted), list[OSError]()
        running: dict[Exchange, Wanted] = {}
        try:
            client = self._idle.pop()
        except IndexError:
            client = Client()
        try:
            while running or (waiting and len(failures) < _MOST_FAILURES):
                cancel.raise_if_cancelled()
                if self._is_closed:
                    raise ValueError("the reader is closed")
                while waiting and len(failures) < _MOST_FAILURES:
                    address = waiting[0].address or self._address(waiting[0])
                    if not self.pacing.take(time.monotonic()):
                        break
                    self._send(waiting.popleft(), address, client, running)
                for answer in client.poll(_WAITING_TICK_SECONDS if waiting else _TICK_SECONDS):
                    if (item := running.get(answer)) is None:  # Its twin has won.
                        continue
                    if not answers.is_success(answer) and len(item.exchanges) > 1:
                        item.exchanges.remove(answer)
                        del running[answer]
                        continue
                    self._end(item, client, running)
                    if answers.is_success(answer):
                        self._has_worked = True
                        self.pacing.succeeded(item.span[1] if item.span else 0, time.monotonic() - answer.started)
                        yield item, answer
                    elif (error := self._mend(item, answer)) is None:
                        waiting.appendleft(item)
                    elif isinstance(error, StorageError | PermissionError | FileNotFoundError):
                        raise error
                    else:
                        failures.append(error)
                self._copy_straggler(client, running)
            if failures:
                raise failures[0]
        finally:
            for item in set(running.values()):
                self._end(item, client, running)
            self._idle.append(client)
            if self._is_closed:
                self.close()

    def close(self) -> None:
        self._is_closed = True
        while True:
            try:
                self._idle.pop().close()
            except IndexError:
                return

    def _address(self, item: Wanted) -> Address:
        return (
            self.addresses.of_file(item.name) if item.page is None else self.addresses.of_listing(item.name, item.page)
        )

    def _send(self, item: Wanted, address: Address, client: Client, running: dict[Exchange, Wanted]) -> None:
        exchange = Exchange(address, item.span, item.sink)
        item.exchanges.append(exchange)
        running[exchange] = item
        self.requests += 1
        client.start(exchange)

    def _end(self, item: Wanted, client: Client, running: dict[Exchange, Wanted]) -> None:
        self.pacing.give_back()
        while item.exchanges:
            del running[exchange := item.exchanges.pop()]
            if exchange in client.running:
                client.stop(exchange)

    def _copy_straggler(self, client: Client, running: dict[Exchange, Wanted]) -> None:
        for exchange, item in running.items():  # The oldest come first.
            if len(item.exchanges) == 1 and item.span:
                if self.pacing.should_copy(item.span[1], time.monotonic() - exchange.started):
                    self._send(item, exchange.address, client, running)
                return

    def _mend(self, item: Wanted, answer: Exchange) -> OSError | None:
        """The error for this answer, or None if the request is worth sending again at once."""
        if answer.status in answers.THROTTLED:
            pause = answer.header("retry-after")
            self.pacing.throttled(time.monotonic(), min(int(pause[:9]), _LONGEST_PAUSE) if pause.isdecimal() else 0)
        elif 300 <= answer.status < 500:
            is_plain_refusal = answer.status == 403 and self.addresses.service.may_hide_absence(answer)
            has_worked = item.was_there or (self._has_worked and not is_plain_refusal)
            mended = self.addresses.mend(item.name, answer, is_listing=item.page is not None, has_worked=has_worked)
            if isinstance(mended, Address):
                item.address, item.redirects = mended, item.redirects + 1
                is_endless = item.redirects > _MOST_REDIRECTS
                return StorageError(errno.ELOOP, "the server redirects without end", item.name) if is_endless else None
            if mended and item.renewals < _MOST_RENEWALS:
                item.address, item.renewals = None, item.renewals + 1
                return None
            if is_plain_refusal and not item.was_there:
                return MaybeAbsent(
                    errno.EACCES, answers.error_of(answer, item.name, has_worked=True).strerror, item.name
                )
        return answers.error_of(answer, item.name, has_worked=self._has_worked)
