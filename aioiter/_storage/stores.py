"""Put together the store for a name: the cache, then the retries, then the storage itself."""

from __future__ import annotations

from aioiter._core.cancel import CancelToken
from aioiter._core.read_plan import ReadPlan
from aioiter._core.urls import SERVICES, scheme_of
from aioiter._storage.cache import CachedStore
from aioiter._storage.cache_folder import CacheFolder
from aioiter._storage.local.store import LocalStore
from aioiter._storage.options import ReadOptions, with_overrides
from aioiter._storage.retry import RetryingStore
from aioiter._storage.store import Store, StoreWrapper


def store_for(
    opened: dict[str, Store], folder: str, options: ReadOptions, cache: CacheFolder | None, root: str, name: str
) -> Store:
    """`opened` keeps one for each scheme. Relative paths start from `folder`, and loose files lie under `root`."""
    if (scheme := scheme_of(name)) not in opened:
        store = RetryingStore(_storage(scheme, folder, options), options.retry_seconds)
        opened.setdefault(scheme, store if cache is None else CachedStore(store, cache, root))
    return opened[scheme]


def _storage(scheme: str, folder: str, options: ReadOptions) -> Store:
    if options.stores and scheme in options.stores:
        return _Borrowed(options.stores[scheme], options)
    if not scheme:
        return LocalStore(folder, options)
    if scheme not in SERVICES:
        raise ValueError(
            f"{scheme}:// is no scheme that aioiter knows. It has {', '.join(SERVICES)}, and "
            "ReadOptions(stores=...) adds others"
        )
    from aioiter._storage.remote.store import RemoteStore  # It needs an extra.

    return RemoteStore(scheme, options)


class _Borrowed(StoreWrapper):
    """The user's store, which other readers may share."""

    def __init__(self, inner: Store, options: ReadOptions) -> None:
        super().__init__(inner)
        self._options = options

    def plan(self, name: str, cancel: CancelToken) -> ReadPlan:
        return with_overrides(self._inner.plan(name, cancel), self._options)

    def close(self) -> None:
        pass
