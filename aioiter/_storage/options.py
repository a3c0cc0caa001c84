"""The settings for storage."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from aioiter._core.arguments import StrPath, choice, integer, local_path, number
from aioiter._core.read_plan import ReadPlan
from aioiter._core.secret import Secret
from aioiter._core.urls import scheme_of
from aioiter._storage.store import Store

_PUBLIC_OPTIONS = {"account_name", "anonymous", "profile", "region", "region_name", "revision", "verify"}


class _StorageOptions(Mapping[str, Any]):
    """The user's `storage_options`. Whatever is not known to be harmless counts as a secret."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._values = {name: value if _is_public(name, value) else Secret([value]) for name, value in options.items()}

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        return value.reveal()[0] if isinstance(value, Secret) else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def _is_public(name: str, value: Any) -> bool:
    return name in _PUBLIC_OPTIONS or (name == "endpoint_url" and not {"@", "?"} & set(str(value)))


@dataclass(frozen=True)
class ReadOptions:
    """How a reader uses its storage.

    Args:
        retry_seconds: How long a read that fails in a way that may pass is tried again.
        concurrency: The most reads that the reader has in flight. By default that depends on the storage.
        cache_dir: A local folder that keeps a copy of what is read, for later epochs and runs.
        cache_bytes: The cache's size limit. By default it may grow while a tenth of its disk stays free.
        memory_bytes: An IDX file up to this size, once inflated, is read once and kept in memory.
        method: How to read a mount: "local", "hints", "threads" or "streams". See `ReadPlan`.
        request_bytes: The size into which long reads are cut.
        gap_bytes: Where wanted records lie close together, gaps up to this size are read through.
        storage_options: For URLs: `endpoint_url`, `profile`, `region`, `anonymous`, `headers` and `verify`. Others go
            to the cloud's own library. They never show in a `repr`, and secrets are left out of a pickle.
        cache_shared: Whether every user who can enter `cache_dir` may read and change the cache. By default it is
            private.
        stores: Your own `aioiter.abc.Store` for each scheme, such as `{"mem": MyStore()}` for `mem://a.rec`.
        scratch_bytes: The most that each kind of local copy of a data set takes in `TMPDIR`: its inflated files, its
            decoded row groups, its fetched pieces, or the tokens that `pack` keeps. By default they may grow while a
            tenth of the disk stays free.
        direct: Whether a shuffle must read each sample from the storage, even where copying the files would be faster.
    """

    retry_seconds: float = 30
    concurrency: int | None = None
    cache_dir: StrPath | None = None
    cache_bytes: int | None = None
    memory_bytes: int = 256 << 20
    method: str | None = None
    request_bytes: int | None = None
    gap_bytes: int | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)
    cache_shared: bool = False
    stores: Mapping[str, Store] | None = field(default=None, repr=False, hash=False)
    scratch_bytes: int | None = None
    direct: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.storage_options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, not {type(self.storage_options).__name__}")
        if self.storage_options is not None and not isinstance(self.storage_options, _StorageOptions):
            object.__setattr__(self, "storage_options", _StorageOptions(self.storage_options))
        for scheme, store in (self.stores or {}).items():
            if scheme_of(f"{scheme}://") != scheme or not isinstance(store, Store):
                raise TypeError(f'stores must map a scheme in lower case, such as "mem", to a Store, unlike {scheme!r}')
        number("retry_seconds", self.retry_seconds)
        choice("direct", self.direct, (True, False))
        integer("memory_bytes", self.memory_bytes)
        choice("method", self.method, (None, "local", "hints", "threads", "streams"))
        for name, minimum in ("concurrency", 1), ("request_bytes", 1), ("gap_bytes", 0), ("scratch_bytes", 0):
            if getattr(self, name) is not None:
                integer(name, getattr(self, name), minimum)
        if self.cache_dir is not None:
            local_path("cache_dir", self.cache_dir)
        if self.cache_bytes is not None:
            integer("cache_bytes", self.cache_bytes)
            if self.cache_dir is None:
                raise ValueError("cache_bytes limits the cache, so it needs cache_dir")


def with_overrides(plan: ReadPlan, options: ReadOptions) -> ReadPlan:
    if options.concurrency is not None:
        plan = replace(plan, concurrency=options.concurrency, jobs=min(plan.jobs, options.concurrency + 1))
    if options.request_bytes is not None:
        plan = replace(plan, request_bytes=options.request_bytes, job_bytes=max(plan.job_bytes, options.request_bytes))
    return plan if options.gap_bytes is None else replace(plan, gap_bytes=options.gap_bytes)


def read_options(options: ReadOptions | None) -> ReadOptions:
    if not isinstance(options, ReadOptions | None):
        raise TypeError(f"options must be a ReadOptions, not {type(options).__name__}")
    return options or ReadOptions()
