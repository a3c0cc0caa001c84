"""Mount a folder through a real daemon, on its default options.

    with RealMount("data", "rclone") as mount:
        read_something(mount.path / "train.rec")
        mount.restart()

"rclone", "rclone-cached" and "s3fs" read a `SlowStore` on loopback, with dummy keys. "sshfs" talks to OpenSSH's SFTP
server through a loopback relay that adds a round trip of 10 ms. Each mount starts cold.
"""

import contextlib
import os
import queue
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from tests.support.slowstore import BUCKET, SlowStore

SFTP_SERVER = "/usr/lib/openssh/sftp-server"
ROUND_TRIP_SECONDS = 0.01


def why_unavailable(daemon):
    programs = ["fusermount3", daemon.partition("-")[0], *[SFTP_SERVER] * (daemon == "sshfs")]
    if not os.access("/dev/fuse", os.R_OK | os.W_OK) or not all(map(shutil.which, programs)):
        return f"it needs /dev/fuse and {', '.join(programs)}, which .ci/run installs"
    return None


class RealMount:
    def __init__(self, source, daemon, **link):
        self.store, self._source, self._daemon = SlowStore(source, **link), Path(source).resolve(), daemon

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.store)
            self._home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="realmount-")))
            self.path = self._home / "mount"
            self.path.mkdir()
            self.start()
            stack.callback(self.kill)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def start(self):
        environment = {"PATH": os.environ["PATH"], "HOME": str(self._home), "TMPDIR": str(self._home)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(self._command(), env=environment | self.store.environment, **quiet)
        while not os.path.ismount(self.path):
            if self._process.poll() is not None:
                raise RuntimeError(f"{self._daemon} did not mount")
            time.sleep(0.02)

    def kill(self):
        self._process.kill()
        self._process.wait()
        subprocess.run(["fusermount3", "-u", "-z", "-q", self.path], check=False)

    def counters(self):
        return self.store.counters()

    def _command(self):
        endpoint = self.store.endpoint
        if self._daemon.startswith("rclone"):
            s3 = ["--s3-provider=Other", "--s3-list-version=2", f"--s3-endpoint={endpoint}"]
            keys = ["--s3-access-key-id=test", "--s3-secret-access-key=test"]
            cache = ["--vfs-cache-mode=full"] * (self._daemon == "rclone-cached")
            return ["rclone", "mount", f":s3:{BUCKET}", self.path, "--read-only", *s3, *keys, *cache]
        if self._daemon == "sshfs":
            return ["sshfs", f"127.0.0.1:{self._source}", self.path, "-f", "-o", f"ro,directport={_serve_sftp()}"]
        (keys := self._home / "keys").write_text("test:test\n")
        keys.chmod(0o600)
        options = f"ro,url={endpoint},use_path_request_style,listobjectsv2,passwd_file={keys},tmpdir={self._home}"
        return ["s3fs", BUCKET, self.path, "-f", "-o", options]


def _serve_sftp():
    """Serve one connection, and return its port. Requests are delayed, and answers go straight to the socket."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        with listener:
            connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        requests = queue.SimpleQueue()

        def receive():
            with contextlib.suppress(OSError):
                while data := connection.recv(1 << 16):
                    requests.put((time.monotonic() + ROUND_TRIP_SECONDS, data))
            requests.put(None)

        threading.Thread(target=receive, daemon=True).start()
        with connection, subprocess.Popen([SFTP_SERVER, "-R"], 0, stdin=subprocess.PIPE, stdout=connection) as server:
            for due, data in iter(requests.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                with contextlib.suppress(BrokenPipeError):
                    server.stdin.write(data)

    threading.Thread(target=serve, daemon=True).start()
    return listener.getsockname()[1]
