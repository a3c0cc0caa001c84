"""What differs between kinds of URL: how a name becomes a request, and how a folder is listed."""

from __future__ import annotations

import base64
import errno
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote

from aioiter._core.urls import redacted, reveal
from aioiter._storage.store import FolderEntry

if TYPE_CHECKING:
    from aioiter._storage.remote.client import Exchange

URL_CHARACTERS = "%/:=&?~+!$,;'@()*[]"
_ACCESS_POINT = re.compile(r"arn:[^/]*:(?:outpost/[^/]+/)?accesspoint/[^/]+")


class Request(NamedTuple):
    url: str
    headers: Mapping[str, str] = {}


class Service:
    """It is made anew after a fork, and whenever its credentials are refused. Its calls may block, one at a time."""

    # The clouds' libraries renew credentials some time before they expire, so a request stays good for this long.
    request_seconds: float = 60
    # Whether a file's first request only asks where it is. A link that is got with a range may be for just that range.
    resolves = False

    def __init__(self, options: dict[str, Any]) -> None:
        """`options` are the user's `storage_options`."""
        self.options = dict(options)
        self.headers: Mapping[str, str] = self.options.pop("headers", None) or {}
        self.verify = self.options.pop("verify", None)

    @property
    def proxies(self) -> Mapping[str, str] | None:
        """By scheme, if the options name any."""
        return None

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
        """Whether this refusal could be the server's way of not saying that there is no such file."""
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
        return answer.status == 403  # A bucket may be behind it, and a presigned link is good for one name only.


def bucket_and_key(name: str) -> tuple[str, str]:
    rest = name.partition("://")[2]
    bucket = match[0] if (match := _ACCESS_POINT.match(rest)) else rest.partition("/")[0]
    return bucket, rest[len(bucket) + 1 :]


def listed_file(key: str, size: str, etag: str) -> FolderEntry:
    """The header has an ETag in quotes, which some listings leave out."""
    if not (etag and size.isdecimal()):
        return FolderEntry(key, "file")
    return FolderEntry(key, "file", int(size), (etag if etag.endswith('"') else f'"{etag}"',))


def setting(options: Mapping[str, Any], name: str, *variables: str) -> Any:
    """An option, or else the first of these environment variables that is set."""
    return options.get(name) or next(filter(None, map(os.environ.get, variables)), None)


def no_credentials(name: str, cause: Exception, *, may_pass: bool) -> OSError:
    """If the failure `may_pass`, as an outage of a token service does, the error is one that is tried again."""
    shown = str(cause).strip().partition("\n")[0] or type(cause).__name__
    if may_pass:
        return OSError(errno.ECONNREFUSED, f"credentials could not be fetched ({redacted(shown)})", name)
    advice = 'For public data, pass ReadOptions(storage_options={"anonymous": True})'
    return PermissionError(errno.EACCES, f"no usable credentials ({shown}). {advice}", name)
