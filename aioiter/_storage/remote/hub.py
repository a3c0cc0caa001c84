"""hf://datasets/owner/name@revision/path, and models without the first part. huggingface_hub finds the token."""

from __future__ import annotations

import errno
import json
import re
from urllib.parse import quote, unquote

from aioiter._core.extras import needs_extra
from aioiter._storage.remote.client import Exchange
from aioiter._storage.remote.services import Request, Service, setting
from aioiter._storage.store import FolderEntry

with needs_extra("cloud", "reading hf://"):
    import huggingface_hub

_NAME = re.compile(
    r"..://(?:(datasets|spaces|models)/)?([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?/?(.*)", re.DOTALL
)


class Hub(Service):
    """The options are `token` and `revision`."""

    request_seconds = float("inf")  # Requests for links are rationed, so a link is used until it is refused.
    resolves = True

    def download(self, name: str) -> Request:
        kind, repository, revision, path = self._parts(name)
        if not path:
            raise IsADirectoryError(errno.EISDIR, "this is a repository, and not a file", name)
        prefix = "" if kind == "models" else f"{kind}/"
        return self._request(f"/{prefix}{repository}/resolve/{revision}/{path}")

    def listing(self, folder: str, page: str) -> Request:
        kind, repository, revision, path = self._parts(folder)
        return self._request(f"/api/{kind}/{repository}/tree/{revision}/{path}".rstrip("/") + page)

    def entries(self, answer: Exchange) -> tuple[list[FolderEntry], str]:
        items = json.loads(answer.body)
        found = [FolderEntry(item["path"], "folder" if item["type"] == "directory" else "file") for item in items]
        # Only the query is taken from the link, so that the token cannot be led to another host.
        following = re.search(r'<[^?>]*(\?[^>]*)>; *rel="next"', answer.header("link"))
        return found, following[1] if following else ""

    def _parts(self, name: str) -> tuple[str, str, str, str]:
        if not (match := _NAME.fullmatch(name)):
            raise ValueError(f"{name} must look like hf://datasets/owner/name/path")
        revision = unquote(match[3] or self.options.get("revision") or "main")
        return match[1] or "models", quote(match[2]), quote(revision, ""), quote(match[4])

    def _request(self, path: str) -> Request:
        endpoint = setting(self.options, "endpoint_url", "HF_ENDPOINT") or huggingface_hub.constants.ENDPOINT
        token = False if self.options.get("anonymous") else self.options.get("token")
        if token is None or token is True:
            token = huggingface_hub.get_token()
        return Request(endpoint.rstrip("/") + path, {"Authorization": f"Bearer {token}"} if token else {})
