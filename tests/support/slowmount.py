"""Mount a folder as if it were remote storage: slow, narrow and, on demand, broken.

    with SlowMount("data", latency_ms=10, mb_per_s=200) as mount:
        read_something(mount.path / "train.rec")
        mount.fail(errno.EIO)     # every read fails, until mount.fail(0)
        mount.hang(True)          # every request blocks, until mount.hang(False)
        mount.go_stale()          # descriptors opened so far fail; new ones work
        mount.tail(200, ms=500)   # one read in 200 takes 500 ms longer
        print(mount.counters())

Two profiles are in use. "filer" is the default: 10 ms, 200 MB/s, 512 reads in flight.
"bucket" is latency_ms=30, mb_per_s=200, queue=16: few requests at a time, each slow.

Each mount starts with a cold page cache. With direct_io=True it has none, and ignores
read-ahead hints. Needs Debian's gcc, pkg-config, fuse3 and libfuse3-dev.
"""

import atexit
import functools
import mmap
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

LINK = ("latency_us", "bytes_per_s", "queue", "direct_io")
FAULTS = ("fail_errno", "hang", "tail_every", "tail_us", "stale_before")
COUNTERS = ("reads", "bytes", "opens", "failures", "in_flight", "peak_in_flight")
FIELDS = LINK + FAULTS + COUNTERS  # the order of `struct state` in slowfs.c


@functools.cache
def _program() -> Path:
    folder = tempfile.mkdtemp(prefix="slowfs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    fuse = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True)
    subprocess.run(
        ["gcc", "-O2", Path(__file__).with_name("slowfs.c"), *fuse.split(), "-o", Path(folder, "slowfs")], check=True
    )
    return Path(folder, "slowfs")


@functools.cache
def why_unavailable() -> str | None:
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "/dev/fuse is not usable"
    if not all(map(shutil.which, ["gcc", "pkg-config", "fusermount3"])) or subprocess.call(
        ["pkg-config", "--atleast-version=3.12", "fuse3"]
    ):
        return "it needs FUSE 3.12 or later: apt install gcc pkg-config fuse3 libfuse3-dev"
    try:
        with SlowMount(Path(__file__).parent, latency_ms=0):
            return None
    except RuntimeError as error:
        return str(error)


class SlowMount:
    def __init__(
        self,
        source: str | Path,
        latency_ms: float = 10,
        mb_per_s: float = 200,
        queue: int = 512,
        direct_io: bool = False,
    ) -> None:
        self._source = Path(source).resolve()
        self._scratch = tempfile.TemporaryDirectory(prefix="slowmount-")
        self.path = Path(self._scratch.name, "mount")
        self.path.mkdir()
        self._state_file = Path(self._scratch.name, "state")
        self._state_file.write_bytes(bytes(8 * len(FIELDS)))
        with self._state_file.open("r+b") as file:
            self._state = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._set(
            latency_us=int(latency_ms * 1e3), bytes_per_s=int(mb_per_s * 1e6), queue=queue, direct_io=int(direct_io)
        )

    def __enter__(self) -> "SlowMount":
        self._server = subprocess.Popen([_program(), self._source, self.path, self._state_file])
        while not os.path.ismount(self.path):
            if self._server.poll() is not None:
                self._scratch.cleanup()
                raise RuntimeError("slowfs could not mount; is /dev/fuse usable?")
            time.sleep(0.01)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.hang(False)
        subprocess.run(["fusermount3", "-u", "-z", self.path], check=False)
        self._server.kill()
        self._server.wait()
        self._scratch.cleanup()

    def delay(self, latency_ms: float) -> None:
        self._set(latency_us=int(latency_ms * 1e3))

    def fail(self, errno: int) -> None:
        self._set(fail_errno=errno)

    def hang(self, on: bool) -> None:
        self._set(hang=int(on))

    def go_stale(self) -> None:
        self._set(stale_before=self.counters()["opens"])

    def tail(self, every: int, ms: float) -> None:
        self._set(tail_every=every, tail_us=int(ms * 1e3))

    def counters(self) -> dict[str, int]:
        return {name: self._state[FIELDS.index(name)] for name in COUNTERS}

    def _set(self, **settings: int) -> None:
        for name, value in settings.items():
            self._state[FIELDS.index(name)] = value
