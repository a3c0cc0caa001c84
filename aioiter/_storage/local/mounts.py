"""Choose how to read a file from the kind of file system that it is on."""

from __future__ import annotations

import contextlib
import os
import time

from aioiter._core.read_plan import ReadPlan
from aioiter._storage.local import system
from aioiter._storage.options import ReadOptions, with_overrides

_PLANS = {
    "local": ReadPlan("local"),
    "hints": ReadPlan("hints", concurrency=128, jobs=8, job_bytes=8 << 20, gap_bytes=32 << 10),
    "threads": ReadPlan("threads", concurrency=128, jobs=16, gap_bytes=32 << 10, seek_bytes=20 << 10),
    "streams": ReadPlan("streams", 6, 6, 24 << 20, 24 << 20, 32 << 10, slow_seeks=True, seek_bytes=2 << 20),
}
# s3fs downloads far ahead by itself, and locks the whole file meanwhile, so more readers only get in each other's way.
_S3FS = ReadPlan(
    "streams", concurrency=2, jobs=3, job_bytes=8 << 20, request_bytes=8 << 20, gap_bytes=32 << 10, seek_bytes=2 << 20
)

# These daemons keep one HTTP stream for each descriptor, and open it again at every seek.
_STREAMING = {"fuse.rclone", "fuse.gcsfuse", "mountpoint-s3"}
_DISKS = {"btrfs", "erofs", "exfat", "ext2", "ext3", "ext4", "f2fs", "ntfs3", "overlay", "ramfs", "rootfs", "squashfs"}
_DISKS |= {"bcachefs", "iso9660", "tmpfs", "vfat", "xfs", "zfs"}
_SLOW_READ_SECONDS = 0.002


def file_system(device: int) -> str | None:
    """The type of a device's file system, from proc_pid_mountinfo(5). None where there is no such table."""
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", errors="replace") as table:
        number = f"{os.major(device)}:{os.minor(device)}"
        for line in table:
            if line.split(" ", 3)[2] == number:
                kind, source = line.partition(" - ")[2].split(" ")[:2]
                return source if source in _STREAMING else kind
        return "btrfs"  # Its subvolumes have numbers of their own, which the table does not list.
    return None


def is_real_disk(folder: str) -> bool:
    """Whether files there take neither memory nor a network. Off Linux, nothing says otherwise."""
    kind = file_system(os.stat(folder).st_dev)
    return kind is None or kind in _DISKS - {"ramfs", "rootfs", "tmpfs"}


def choose_plan(kind: str | None, descriptor: int | None, options: ReadOptions) -> ReadPlan:
    """`descriptor` is that of a file on the file system, if one is open."""
    if options.method is not None:
        plan = _PLANS[options.method]
    elif kind == "fuse.s3fs":
        plan = _S3FS
    elif kind in _STREAMING:
        plan = _PLANS["streams"]
    elif kind in _DISKS or (kind is None and descriptor is not None and _answers_quickly(descriptor)):
        plan = _PLANS["local"]
    else:
        plan = _PLANS["hints"]
    # The kernel cannot be given a cap. A mount with no page cache fetches what is hinted, and then fetches it again.
    if plan.method == "hints" and (
        not system.CAN_HINT
        or options.concurrency is not None
        or (descriptor is not None and system.bypasses_page_cache(descriptor))
    ):
        plan = _PLANS["threads"]
    return with_overrides(plan, options)


def _answers_quickly(descriptor: int) -> bool:
    """Off Linux, the time of a few scattered reads must tell a disk from a server."""
    size, seconds = os.fstat(descriptor).st_size, []
    for quarter in 1, 2, 3:
        started = time.perf_counter()
        system.read_into(descriptor, memoryview(bytearray(1)), size * quarter // 4)
        seconds.append(time.perf_counter() - started)
    return sorted(seconds)[1] < _SLOW_READ_SECONDS
