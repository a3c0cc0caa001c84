"""az://container/path, with a signature or a token from Azure's own libraries."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, unquote, urlencode
from xml.etree import ElementTree

from aioiter._core.extras import needs_extra
from aioiter._storage.remote.client import Exchange
from aioiter._storage.remote.services import Request, Service, bucket_and_key, no_credentials, setting
from aioiter._storage.store import FolderEntry

with needs_extra("cloud", "reading az://"):
    from azure.core.exceptions import AzureError
    from azure.identity import DefaultAzureCredential
    from azure.storage.blob import BlobServiceClient, generate_container_sas

_VERSION = {"x-ms-version": "2021-08-06"}  # Without one, the service may fall back to rules that know no tokens.


class Azure(Service):
    """The options are `connection_string`, `account_name`, `account_key`, `sas_token` and `credential`."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        self._account = setting(options, "account_name", "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME")
        self._key = setting(options, "account_key", "AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY")
        self._signature = (setting(options, "sas_token", "AZURE_STORAGE_SAS_TOKEN") or "").lstrip("?")
        self._credential = options.get("credential")
        endpoint = options.get("endpoint_url") or (self._account and f"https://{self._account}.blob.core.windows.net")
        variables = () if {"account_name", "endpoint_url"} & options.keys() else ("AZURE_STORAGE_CONNECTION_STRING",)
        if connection := setting(options, "connection_string", *variables):
            with BlobServiceClient.from_connection_string(connection) as client:
                endpoint, _, self._signature = client.url.partition("?")
                self._account, self._key = client.account_name, getattr(client.credential, "account_key", None)
        if not endpoint:
            raise ValueError('az:// needs an account: set AZURE_STORAGE_ACCOUNT, or the storage option "account_name"')
        self._endpoint = endpoint.rstrip("/")

    def download(self, name: str) -> Request:
        container, key = bucket_and_key(name)
        return self._request(name, f"{container}/{key}", {})

    def listing(self, folder: str, page: str) -> Request:
        container, prefix = bucket_and_key(folder)
        query = {"restype": "container", "comp": "list", "delimiter": "/", "prefix": prefix, "marker": page}
        return self._request(folder, container, {name: value for name, value in query.items() if value})

    def entries(self, answer: Exchange) -> tuple[list[FolderEntry], str]:
        page = ElementTree.fromstring(answer.body)
        found = [
            FolderEntry((unquote if name.get("Encoded") == "true" else str)(name.text or ""), kind)
            for kind, place in (("file", "Blobs/Blob/Name"), ("folder", "Blobs/BlobPrefix/Name"))
            for name in page.findall(place)
        ]
        return found, page.findtext("NextMarker") or ""

    def _request(self, name: str, path: str, query: dict[str, str]) -> Request:
        signature, headers = self._signature, dict(_VERSION)
        if self.options.get("anonymous"):
            signature = ""
        elif self._key and not signature:
            expiry, container = datetime.now(UTC) + timedelta(hours=1), bucket_and_key(name)[0]
            signature = generate_container_sas(self._account, container, self._key, permission="rl", expiry=expiry)
        elif not signature:
            try:
                self._credential = self._credential or DefaultAzureCredential()
                token = self._credential.get_token("https://storage.azure.com/.default").token
            except AzureError as error:
                raise no_credentials(name, error) from None
            headers["Authorization"] = f"Bearer {token}"
        whole_query = "&".join(filter(None, [urlencode(query, quote_via=quote), signature]))
        return Request(f"{self._endpoint}/{quote(path)}" + (f"?{whole_query}" if whole_query else ""), headers)
