"""What differs between kinds of URL: how a name becomes a request, and how a folder is listed."""

from __future__ import annotations

import base64
import errno
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote

from aioiter._core.urls import reveal
from aioiter._storage.store import FolderEntry

if TYPE_CHECKING:
    from aioiter._storage.remote.client import Exchange

URL_CHARACTERS = "%/:=&?~+!$,;'@()*[]"


class Request(NamedTuple):
    url: str
    headers: Mapping[str, str] = {}


class Service:
    """It is made anew after a fork, and whenever its credentials are refused. Its calls may block, one at a time."""

    def __init__(self, options: dict[str, Any]) -> None:
        """`options` are the user's `storage_options`, without those that the store itself takes."""
        self.options = options

    @property
    def certificates(self) -> str | None:
        """The file of certificates that this cloud's own tools would trust, if one is set."""
        return None

    def download(self, name: str) -> Request:
        raise NotImplementedError

    def listing(self, folder: str, page: str) -> Request:
        """`folder` ends in a slash, and `page` is empty for the first one."""
        raise NotImplementedError

    def entries(self, answer: Exchange) -> tuple[list[FolderEntry], str]:
        """What a page lists, by whole keys, and the next page if there is one."""
        raise NotImplementedError

    def corrects(self, name: str, answer: Exchange) -> bool:
        """Learn from a refusal. True means that the next request will differ."""
        return False

    def may_hide_absence(self, answer: Exchange) -> bool:
        """Whether this 403 could be the server's way of not saying that there is no such file."""
        return False


class Web(Service):
    """http:// and https://."""

    def download(self, name: str) -> Request:
        link = reveal(name)
        url = quote(link.plain + (f"?{link.query}" if link.query else ""), URL_CHARACTERS)
        login = base64.b64encode(unquote(link.login if ":" in link.login else f"{link.login}:").encode()).decode()
        return Request(url, {"Authorization": f"Basic {login}"} if link.login else {})

    def listing(self, folder: str, page: str) -> Request:
        raise PermissionError(
            errno.EACCES, "a web server has no listing; name the files as train-{000..511}.tar", folder
        )

    def may_hide_absence(self, answer: Exchange) -> bool:
        return True  # A bucket may be behind it, and a presigned link is good for one name only.


def bucket_and_key(name: str) -> tuple[str, str]:
    bucket, _, key = name.partition("://")[2].partition("/")
    return bucket, key


def setting(options: Mapping[str, Any], name: str, *variables: str) -> Any:
    """An option, or else the first of these environment variables that is set."""
    return options.get(name) or next(filter(None, map(os.environ.get, variables)), None)


def no_credentials(name: str, cause: object) -> PermissionError:
    advice = 'For public data, pass ReadOptions(storage_options={"anonymous": True})'
    return PermissionError(
        errno.EACCES, f"no usable credentials ({str(cause).strip().splitlines()[0]}). {advice}", name
    )
