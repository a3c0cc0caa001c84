"""hf://datasets/owner/name@revision/path, models without the first part, and hf://buckets/owner/name/path.

huggingface_hub finds the token.
"""

from __future__ import annotations

import errno
import json
import re
from urllib.parse import quote, unquote, urlsplit

from aioiter._core.extras import needs_extra
from aioiter._storage.remote.client import Exchange
from aioiter._storage.remote.services import Request, Service, setting
from aioiter._storage.store import FolderEntry

with needs_extra("cloud", "reading hf://"):
    import huggingface_hub

_NAME = re.compile(
    r"..://(?:(datasets|spaces|models|buckets)/)?([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?/?(.*)",
    re.DOTALL,
)
_BUCKET_FOLDER = re.compile(r"/api/buckets/[^/]+/[^/]+/tree/(.+)")


class Hub(Service):
    """The options are `token` and `revision`."""

    request_seconds = float("inf")  # Requests for links are rationed, so a link is used until it is refused.
    resolves = True

    def download(self, name: str) -> Request:
        kind, repository, revision, path = self._parts(name)
        if not path:
            raise IsADirectoryError(errno.EISDIR, "this is a repository, and not a file", name)
        if kind == "buckets":
            return self._request(f"/buckets/{repository}/resolve/{path}")
        prefix = "" if kind == "models" else f"{kind}/"
        return self._request(f"/{prefix}{repository}/resolve/{revision}/{path}")

    def listing(self, folder: str, page: str) -> Request:
        kind, repository, revision, path = self._parts(folder)
        if kind == "buckets":
            prefix = f"/{path.rstrip('/').replace('/', '%2F')}".rstrip("/")
            return self._request(f"/api/buckets/{repository}/tree{prefix}{page or '?recursive=false'}")
        return self._request(f"/api/{kind}/{repository}/tree/{revision}/{path}".rstrip("/") + page)

    def entries(self, answer: Exchange) -> tuple[list[FolderEntry], str]:
        items = json.loads(answer.body)
        if bucket := _BUCKET_FOLDER.search(urlsplit(answer.address.url).path):
            # A bucket matches the start of names, so it lists "logs_old" with "logs".
            items = [item for item in items if item["path"].startswith(f"{unquote(bucket[1])}/")]
        found = [FolderEntry(item["path"], "folder" if item["type"] == "directory" else "file") for item in items]
        # Only the query is taken from the link, so that the token cannot be led to another host.
        following = re.search(r'<[^?>]*(\?[^>]*)>; *rel="next"', answer.header("link"))
        return found, following[1] if following else ""

    def _parts(self, name: str) -> tuple[str, str, str, str]:
        if not (match := _NAME.fullmatch(name)):
            raise ValueError(f"{name} must look like hf://datasets/owner/name/path")
        if match[1] == "buckets" and match[3]:
            raise ValueError(f"{name} names a revision, but a bucket has none")
        revision = unquote(match[3] or self.options.get("revision") or "main")
        return match[1] or "models", quote(match[2]), quote(revision, ""), quote(match[4])

    def _request(self, path: str) -> Request:
        endpoint = setting(self.options, "endpoint_url", "HF_ENDPOINT") or huggingface_hub.constants.ENDPOINT
        token = False if self.options.get("anonymous") else self.options.get("token")
        if token is None or token is True:
            token = huggingface_hub.get_token()
        return Request(endpoint.rstrip("/") + path, {"Authorization": f"Bearer {token}"} if token else {})
