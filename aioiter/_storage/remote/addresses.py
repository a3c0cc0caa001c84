"""Keep the signed address of each file for a while, and mend it when the server redirects or refuses."""

from __future__ import annotations

import functools
import importlib
import os
import ssl
import sys
import threading
import time
import urllib.request
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from aioiter._core.extras import needs_extra
from aioiter._core.urls import SERVICES
from aioiter._storage.remote.answers import REDIRECTED, is_refusal
from aioiter._storage.remote.client import Address, Exchange
from aioiter._storage.remote.services import URL_CHARACTERS, Request, Service, setting

with needs_extra("cloud", "reading a URL"):
    import certifi

_CLASSES = {"web": "services.Web", "s3": "s3.S3", "gs": "gcs.Gcs", "az": "azure.Azure", "hf": "hub.Hub"}
_KEPT_ADDRESSES = 1 << 15
_RENEWAL_SECONDS = 1.0


class Addresses:
    """Serves the threads of one store in one process."""

    def __init__(self, scheme: str, options: Mapping[str, Any]) -> None:
        module, kind = _CLASSES[SERVICES[scheme]].split(".")
        self._kind = getattr(importlib.import_module(f"{__package__}.{module}"), kind)
        self._options = dict(options)
        self._proxies = urllib.request.getproxies()
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, tuple[Address, float]] = OrderedDict()
        self._service: Service | None = None
        self._renewed_at = float("-inf")

    @property
    def service(self) -> Service:
        if self._service is None:
            self._service = self._kind(self._options)
        return self._service

    def of_file(self, name: str) -> Address:
        address, expiry = self._kept.get(name, (None, 0))
        if address is None or time.monotonic() > expiry:
            with self._lock:
                address = self._address(self.service.download(name))._replace(resolves=self.service.resolves)
                self._keep(name, address)
        return address

    def settle(self, name: str, address: Address) -> None:
        """The file is at this address itself, so it can be asked for ranges."""
        with self._lock:
            self._keep(name, address._replace(resolves=False))

    def of_listing(self, folder: str, page: str) -> Address:
        with self._lock:
            return self._address(self.service.listing(folder, page))

    def mend(self, name: str, answer: Exchange, *, is_listing: bool, has_worked: bool) -> Address | bool:
        """Where to ask instead, True to ask again with a new address, or False if this answer stands."""
        with self._lock:
            if self.service.corrects(name, answer):
                self._kept.pop(name, None)
                return True
            if answer.status in REDIRECTED and (location := answer.header("location")):
                address = self._redirected(answer.address, location)
                if not is_listing:
                    self._keep(name, address)
                return address
            self._kept.pop(name, None)
            is_refused = is_refusal(answer)
            if is_refused and has_worked and time.monotonic() - self._renewed_at > _RENEWAL_SECONDS:
                # Another program may have put new credentials where the old ones were.
                self._service, self._renewed_at = None, time.monotonic()
                self._kept.clear()
            return is_refused and has_worked

    def _keep(self, name: str, address: Address) -> None:
        self._kept[name] = address, time.monotonic() + self.service.request_seconds
        if len(self._kept) > _KEPT_ADDRESSES:
            self._kept.popitem(last=False)

    def _address(self, request: Request) -> Address:
        headers = tuple(f"{name}: {value}" for name, value in {**request.headers, **self.service.headers}.items())
        verify = self.service.verify
        if verify is None or verify is True:
            verify = self.service.certificates or setting(
                {}, "", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"
            )
        trusted = _usual_certificates() if verify is None else verify if verify is False else os.fspath(verify)
        return Address(request.url, headers, self._proxy(request.url), trusted)

    def _redirected(self, old: Address, location: str) -> Address:
        url = urljoin(old.url, quote(location, URL_CHARACTERS + "#", "latin-1"))
        is_same_origin = urlsplit(url)[:2] == urlsplit(old.url)[:2]
        return Address(
            url, old.headers if is_same_origin else (), self._proxy(url), old.verify, old.resolves and is_same_origin
        )

    def _proxy(self, url: str) -> str:
        proxies, parts = self.service.proxies or self._proxies, urlsplit(url)
        # libcurl heeds no_proxy too, ranges of addresses included, but not an entry with a port.
        if parts.netloc in self._proxies.get("no", "").replace(",", " ").split():
            return ""
        return proxies.get(parts.scheme) or proxies.get("all", "")


@functools.cache
def _usual_certificates() -> str | bool:
    """True stands for the system's, which a bare container image may not have."""
    paths = ssl.get_default_verify_paths()
    has_own = sys.platform != "linux" or paths.cafile or (paths.capath and os.listdir(paths.capath))
    return True if has_own else certifi.where()
