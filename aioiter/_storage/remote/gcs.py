"""gs://, through Cloud Storage's JSON API, with a token from google-auth."""

from __future__ import annotations

import json
import os
from typing import Any
from urllib.parse import quote, urlencode

from aioiter._core.extras import needs_extra
from aioiter._storage.remote.client import Exchange
from aioiter._storage.remote.services import Request, Service, bucket_and_key, no_credentials, setting
from aioiter._storage.store import FolderEntry

with needs_extra("cloud", "reading gs://"):
    import google.auth
    import google.auth.credentials
    import google.auth.exceptions
    import google.auth.transport.requests

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_only"


class Gcs(Service):
    """The option `credentials` takes a google-auth object. Other options go to `google.auth.default`."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        endpoint = setting(options, "endpoint_url", "STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
        self._endpoint = (endpoint if "://" in endpoint else f"http://{endpoint}").rstrip("/")
        self._credentials = options.get("credentials")
        if self._credentials is not None:
            with_scopes: Any = google.auth.credentials.with_scopes_if_required
            self._credentials = with_scopes(self._credentials, [_SCOPE])

    def download(self, name: str) -> Request:
        bucket, key = (quote(part, "") for part in bucket_and_key(name))
        return Request(f"{self._endpoint}/download/storage/v1/b/{bucket}/o/{key}?alt=media", self._headers(name))

    def listing(self, folder: str, page: str) -> Request:
        bucket, prefix = bucket_and_key(folder)
        query = urlencode({"prefix": prefix, "delimiter": "/"} | ({"pageToken": page} if page else {}))
        return Request(f"{self._endpoint}/storage/v1/b/{quote(bucket, '')}/o?{query}", self._headers(folder))

    def entries(self, answer: Exchange) -> tuple[list[FolderEntry], str]:
        page = json.loads(answer.body)
        found = [
            FolderEntry(item["name"], "file", int(item.get("size", 0)), (item.get("etag"),))
            for item in page.get("items", ())
        ]
        return found + [FolderEntry(each, "folder") for each in page.get("prefixes", ())], page.get("nextPageToken", "")

    def may_hide_absence(self, answer: Exchange) -> bool:
        is_anonymous = not any(each.lower().startswith("authorization:") for each in answer.address.headers)
        return answer.status == 403 or is_anonymous

    def _headers(self, name: str) -> dict[str, str]:
        headers: dict[str, str] = {}
        if self.options.get("anonymous", self._credentials is None and "STORAGE_EMULATOR_HOST" in os.environ):
            return headers
        try:
            if self._credentials is None:
                ours = "anonymous", "endpoint_url", "profile", "region"
                rest = {option: value for option, value in self.options.items() if option not in ours}
                self._credentials, _ = google.auth.default(**{"scopes": [_SCOPE], **rest})
            transport = google.auth.transport.requests.Request()
            with transport.session:
                self._credentials.before_request(transport, "GET", self._endpoint, headers)
        except google.auth.exceptions.GoogleAuthError as error:
            # On Compute Engine, a failure of the network is wrapped in another error.
            is_network = any(
                isinstance(each, google.auth.exceptions.TransportError) for each in (error, error.__cause__)
            )
            raise no_credentials(name, error, may_pass=is_network or error.retryable) from None
        return headers
