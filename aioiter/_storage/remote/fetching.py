"""Turn names into answers: through redirects, other regions and credentials that have expired."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import MaybeAbsent, StorageError
from aioiter._storage.remote import answers
from aioiter._storage.remote.addresses import Addresses
from aioiter._storage.remote.client import Address, Exchange
from aioiter._storage.remote.pump import Pump

_MOST_REDIRECTS, _MOST_RENEWALS = 10, 2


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


class Fetcher:
    """Serves the threads of one store in one process."""

    def __init__(self, scheme: str, options: Mapping[str, Any], depth: int) -> None:
        self.addresses, self.pump = Addresses(scheme, options), Pump(depth, scheme)
        self._has_worked = False

    def fetch(self, wanted: Sequence[Wanted], cancel: CancelToken) -> Iterator[tuple[Wanted, Exchange]]:
        """The successful answers. If a request fails, those that did not come first."""
        while wanted:
            sent, exchanges, again = self._next_round(wanted)
            found, errors = self.pump.exchange(exchanges, cancel), []
            for number, item in enumerate(sent):
                if (answer := found.get(number)) is None:
                    again.append(item)
                elif answers.is_success(answer):
                    self._has_worked = True
                    if answer.address.resolves:
                        self.addresses.settle(item.name, answer.address)
                        item.address = None
                    if answer.address.resolves and item.span and (item.was_there or answer.failure):
                        again.append(item)
                    else:
                        yield item, answer
                elif (error := self._mend(item, answer)) is not None:
                    errors.append(error)
                else:
                    again.append(item)
            if errors:
                try:
                    raise errors[0]
                finally:
                    del errors, error  # Its traceback leads back here, and that cycle would keep the reader open.
            wanted = again

    def _next_round(self, wanted: Sequence[Wanted]) -> tuple[list[Wanted], list[Exchange], list[Wanted]]:
        """What is sent now, its requests, and what waits for another request to learn where its file is."""
        sent, exchanges, waiting, resolving = [], [], [], set()
        for item in wanted:
            address = item.address or self._address(item)
            if address.resolves and item.name in resolving:
                waiting.append(item)
                continue
            if address.resolves:
                resolving.add(item.name)
            sent.append(item)
            exchanges.append(Exchange(address, item.span, item.sink))
        return sent, exchanges, waiting

    def _address(self, item: Wanted) -> Address:
        return (
            self.addresses.of_file(item.name) if item.page is None else self.addresses.of_listing(item.name, item.page)
        )

    def _mend(self, item: Wanted, answer: Exchange) -> OSError | None:
        """The error for this answer, or None if the request is worth sending again at once."""
        if 300 <= answer.status < 500:
            is_plain_refusal = answer.status in (401, 403) and self.addresses.service.may_hide_absence(answer)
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
