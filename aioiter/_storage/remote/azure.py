"""az://container/path, with a signature or a token from Azure's own libraries."""

from __future__ import annotations

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, unquote, urlencode
from xml.etree import ElementTree

from aioiter._core.extras import needs_extra
from aioiter._storage.remote.client import Exchange
from aioiter._storage.remote.services import Request, Service, bucket_and_key, listed_file, no_credentials, setting
from aioiter._storage.store import FolderEntry

with needs_extra("cloud", "reading az://"):
    from azure.core.credentials import AccessToken
    from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError
    from azure.identity import DefaultAzureCredential
    from azure.storage.blob import BlobServiceClient, generate_container_sas

_HOST = re.compile(r"([a-z0-9]+)\.(?:dfs|blob)\.core\.windows\.net")
_VERSION = {"x-ms-version": "2021-08-06"}  # Without one, the service may fall back to rules that know no tokens.


class Azure(Service):
    """The options are `connection_string`, `account_name`, `account_key`, `sas_token` and `credential`."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        self._account = setting(options, "account_name", "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME")
        # A secret in the options beats every secret in the environment, whatever their kinds.
        is_given = any(options.get(name) for name in ("account_key", "sas_token", "credential"))

        def secret(name: str, *variables: str) -> Any:
            return setting(options, name, *() if is_given else variables)

        self._key = secret("account_key", "AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY")
        self._signature = (secret("sas_token", "AZURE_STORAGE_SAS_TOKEN") or "").lstrip("?")
        self._credential, self._token = options.get("credential"), AccessToken("", 0)
        self._endpoint = options.get("endpoint_url") or (self._account and _endpoint_of(self._account))
        variables = () if {"account_name", "endpoint_url"} & options.keys() else ("AZURE_STORAGE_CONNECTION_STRING",)
        if connection := setting(options, "connection_string", *variables):
            with BlobServiceClient.from_connection_string(connection) as client:
                self._endpoint, _, signature = client.url.partition("?")
                self._account = client.account_name
                if not is_given:
                    self._signature, self._key = signature, getattr(client.credential, "account_key", None)

    def download(self, name: str) -> Request:
        return self._request(name, "/" + bucket_and_key(name)[1], {})

    def listing(self, folder: str, page: str) -> Request:
        prefix = bucket_and_key(folder)[1]
        query = {"restype": "container", "comp": "list", "delimiter": "/", "prefix": prefix, "marker": page}
        return self._request(folder, "", {name: value for name, value in query.items() if value})

    def entries(self, answer: Exchange) -> tuple[list[FolderEntry], str]:
        page = ElementTree.fromstring(answer.body)
        found = [FolderEntry(_name_of(item), "folder") for item in page.findall("Blobs/BlobPrefix")]
        for item in page.findall("Blobs/Blob"):
            size, etag = (item.findtext(f"Properties/{part}") or "" for part in ("Content-Length", "Etag"))
            if item.findtext("Properties/ResourceType") != "directory":
                found.append(listed_file(_name_of(item), size, etag))
        return found, page.findtext("NextMarker") or ""

    def _request(self, name: str, path: str, query: dict[str, str]) -> Request:
        container, account, endpoint = self._place_of(name)
        is_own = self._account in (None, account)  # One account's key or signature is never sent to another.
        signature, headers = self._signature if is_own else "", dict(_VERSION)
        if self.options.get("anonymous"):
            signature = ""
        elif self._key and is_own and not signature:
            expiry = datetime.now(UTC) + timedelta(hours=1)
            signature = generate_container_sas(account, container, self._key, permission="rl", expiry=expiry)
        elif not signature:
            headers["Authorization"] = f"Bearer {self._valid_token(name)}"
        whole_query = "&".join(filter(None, [urlencode(query, quote_via=quote), signature]))
        url = f"{endpoint.rstrip('/')}/{quote(container + path)}"
        return Request(url + (f"?{whole_query}" if whole_query else ""), headers)

    def _place_of(self, name: str) -> tuple[str, str, str]:
        """The container, the account and the endpoint."""
        container, _, host = bucket_and_key(name)[0].partition("@")
        if match := _HOST.fullmatch(host):
            is_configured = self._endpoint and self._account in (None, match[1])
            return container, match[1], self._endpoint if is_configured else _endpoint_of(match[1])
        if host:
            raise ValueError(f"{name} must look like abfss://container@account.dfs.core.windows.net/path")
        if not self._endpoint:
            raise ValueError('az:// needs an account: set AZURE_STORAGE_ACCOUNT, or the storage option "account_name"')
        return container, self._account, self._endpoint

    def _valid_token(self, name: str) -> str:
        """Some credentials keep no token themselves, and start a program for each."""
        if self._token.expires_on - time.time() < 2 * self.request_seconds:
            try:
                self._credential = self._credential or DefaultAzureCredential()
                self._token = self._credential.get_token("https://storage.azure.com/.default")
            except AzureError as error:
                # azure-identity has one error for a refusal and an outage, so what has worked before is tried again.
                is_network = isinstance(error, ServiceRequestError | ServiceResponseError)
                raise no_credentials(name, error, may_pass=is_network or bool(self._token.token)) from None
        return self._token.token


def _endpoint_of(account: str) -> str:
    return f"https://{account}.blob.core.windows.net"


def _name_of(item: ElementTree.Element) -> str:
    name = item.findtext("Name") or ""
    return unquote(name) if item.find("Name[@Encoded='true']") is not None else name
