"""Real servers on loopback, and a small one of our own for what real ones do not do on demand."""

import contextlib
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trustme

from tests.support.running import eventually

KEY, SECRET = "test-key", "test-secret"
_INSTALLED = os.pathsep.join(
    str(Path(sys.prefix, each)) for each in ("bin", "servers/bin", "azurite/node_modules/.bin")
)


def program(name):
    path = shutil.which(name, path=os.pathsep.join([_INSTALLED, os.environ["PATH"], "/usr/sbin"]))
    return path or pytest.skip(f"{name} is not installed; .ci/run installs it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextlib.contextmanager
def serving(port, *command, **options):
    with subprocess.Popen(map(str, command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            eventually(lambda: is_listening(port), 60)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def seaweed(folder):
    """SeaweedFS, which checks signatures. The key "reader" may read, but not list."""
    rights = {KEY: ["Admin", "Read", "Write", "List"], "reader": ["Read"]}
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in rights.items()
    ]
    identities.append({"name": "anonymous", "actions": ["Read:public", "List:public"]})
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += ["-ip=127.0.0.1", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-master.volumeSizeLimitMB=64"]
    return serving(ports["s3.port"], program("weed"), "server", "-s3", "-volume.max=40", *flags, cwd=folder)


@contextlib.contextmanager
def nginx(root, folder):
    """Gives its https address. Under /whole/ it ignores ranges. `folder / "ca.pem"` vouches for it."""
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; user root root; pid {folder}/pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {folder};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port} ssl; root {root};
                ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.pem;
                location /whole/ {{ alias {root}/; max_ranges 0; }}
            }}
        }}""")
    with serving(port, program("nginx"), "-e", folder / "errors", "-c", folder / "nginx.conf"):
        yield f"https://127.0.0.1:{port}"


@contextlib.contextmanager
def scripted(answer):
    """`answer(request)` gives a status, headers and a body. Gives the address, and the requests so far."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            seen.append((self.path, dict(self.headers)))
            status, headers, body = answer(self)
            with contextlib.suppress(ConnectionError):
                self.send_response_only(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *_):
            assert isinstance(sys.exception(), ConnectionError)

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def file_answer(request, path):
    if not path.is_file():
        return 404, {}, b""
    content = path.read_bytes()
    if "Range" not in request.headers:
        return 200, {"ETag": '"1"'}, content
    first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
    piece = content[first : last + 1]
    return 206, {"Content-Range": f"bytes {first}-{first + len(piece) - 1}/{len(content)}", "ETag": '"1"'}, piece
