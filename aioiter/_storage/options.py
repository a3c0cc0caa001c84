"""The settings for storage."""

from __future__ import annotations

from dataclasses import dataclass

from aioiter._core.arguments import StrPath, file_path, integer, number


@dataclass(frozen=True)
class ReadOptions:
    """How a reader uses its storage.

    retry_seconds: how long a read that fails with EIO, ESTALE, ENOTCONN or ETIMEDOUT is tried again.
    concurrency: the most reads that a reader has in flight. By default the depth follows the latency.
    cache_dir: a local folder that keeps a copy of what is read, for later epochs and runs.
    cache_bytes: the cache's size limit. By default it may grow while a tenth of its disk stays free.
    memory_bytes: an IDX file up to this size, once inflated, is read once and kept in memory.
    """

    retry_seconds: float = 30
    concurrency: int | None = None
    cache_dir: StrPath | None = None
    cache_bytes: int | None = None
    memory_bytes: int = 256 << 20

    def __post_init__(self) -> None:
        number("retry_seconds", self.retry_seconds)
        integer("memory_bytes", self.memory_bytes)
        if self.concurrency is not None:
            integer("concurrency", self.concurrency, 1)
        if self.cache_dir is not None:
            file_path("cache_dir", self.cache_dir)
        if self.cache_bytes is not None:
            integer("cache_bytes", self.cache_bytes)
            if self.cache_dir is None:
                raise ValueError("cache_bytes limits the cache, so it needs cache_dir")


def read_options(options: ReadOptions | None) -> ReadOptions:
    if not isinstance(options, ReadOptions | None):
        raise TypeError(f"options must be a ReadOptions, not {options!r}")
    return options or ReadOptions()
