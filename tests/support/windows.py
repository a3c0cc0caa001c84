"""Give a Linux process the limits that Windows puts on files, as far as local copies meet them."""

import contextlib
import errno
import fcntl
import glob
import os
import sys

from aioiter._storage.local import page_cache, system


def pretend():
    """Call this once the libraries are imported, since they look at the platform too."""
    with contextlib.suppress(ImportError):
        import pyarrow.compute
        import pyarrow.parquet  # noqa: F401
    import multiprocessing.util  # noqa: F401

    import filelock

    sys.platform = "win32"
    page_cache.AVAILABLE = system.SHARES_DESCRIPTORS = system.CAN_HINT = False
    system._preadv = system._seek_and_read
    del os.pread, os.preadv, os.pwrite
    real_flock = fcntl.flock

    def flock(*arguments):
        """Only filelock may call this, in place of the calls that it has for Windows."""
        assert sys._getframe(1).f_globals["__name__"].startswith(filelock.__name__), "Windows has no flock"
        real_flock(*arguments)

    fcntl.flock = flock
    for name in "remove", "unlink", "rename", "replace":
        setattr(os, name, _unless_open(getattr(os, name)))


def _unless_open(call):
    """Windows neither removes nor renames an open file, or a folder that holds one."""

    def guarded(path, *arguments, dir_fd=None):
        whole = os.path.join("" if dir_fd is None else os.readlink(f"/proc/self/fd/{dir_fd}"), path)
        for link in glob.glob("/proc/self/fd/*"):
            with contextlib.suppress(FileNotFoundError):
                if f"{os.readlink(link)}/".startswith(f"{whole}/"):
                    raise PermissionError(errno.EACCES, "the file is being used by a process", whole)
        call(whole, *arguments)

    return guarded
