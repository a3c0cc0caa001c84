"""Put together the store for a name: the cache, then the retries, then the storage itself."""

from __future__ import annotations

from aioiter._core.protocols import Store
from aioiter._storage.cache import CachedStore
from aioiter._storage.cache_folder import CacheFolder
from aioiter._storage.local.store import LocalStore
from aioiter._storage.options import ReadOptions
from aioiter._storage.retry import RetryingStore


def open_store(scheme: str, folder: str, options: ReadOptions, cache: CacheFolder | None, root: str) -> Store:
    """Relative paths start from `folder`, and loose files lie under `root`."""
    store = RetryingStore(_remote(scheme, options) if scheme else LocalStore(folder, options), options.retry_seconds)
    return store if cache is None else CachedStore(store, cache, root)


def _remote(scheme: str, options: ReadOptions) -> Store:
    from aioiter._storage.remote.store import RemoteStore  # It needs an extra.

    return RemoteStore(scheme, options)
