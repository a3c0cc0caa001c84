"""Names that are URLs. A link's login and query may be secret, so they are taken out as soon as it is given.

A random tag stands in their place: `https://hidden-1f2e3d4c5b6a7988@host/train.rec`. Messages can then show any name,
and the names of an index or a shard can be made from it as from a path.
"""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import secrets
from typing import NamedTuple

from aioiter._core.secret import Secret, find_secret

# The service behind each scheme. Hadoop and fsspec have spellings of their own.
SERVICES = {"http": "web", "https": "web", "s3": "s3", "gs": "gs", "az": "az", "hf": "hf", "s3a": "s3", "s3n": "s3"}
SERVICES |= {"gcs": "gs", "azure": "az", "abfs": "az", "abfss": "az", "wasb": "az", "wasbs": "az"}

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_LINK = re.compile(r"(https?://)(?:([^/?#]*)@)?([^?#]*)(?:\?([^#]*))?(?:#.*)?", re.IGNORECASE | re.DOTALL)
_FILE_URL = re.compile(r"file://(?:localhost)?(/.*)", re.IGNORECASE | re.DOTALL)
_TAG = re.compile(r"hidden-[0-9a-f]{16}")
_HOST = re.compile(r"(\[[^\]]*\]|[^:/]*)(:\d*)?(/|$)")
_URL_THROUGH_PATH = re.compile(r"(https?|s3|gs|az|hf):/(?!/)", re.IGNORECASE)
# A password, or a query with a value, after anything that looks like a scheme.
_CREDENTIALS = re.compile(r"(?<=:/)/?[^/\s]*:\S*@|(?<=\?)[\w.-]+=\S*")
# These parameters only give access, so two links that differ in them alone lead to the same file.
_SIGNING = re.compile(r"x-(amz|goog)-.*|expires|signature|policy|key-pair-id|awsaccesskeyid|googleaccessid")
_AZURE_SIGNING = re.compile(r"sig|s[tepvri]|ss|srt|spr|sip|sk(oid|tid|[tesv])")
_TAG_KEY = secrets.token_bytes(16)


class Link(NamedTuple):
    """The parts of a web address. The last two may be empty."""

    plain: str
    login: str
    query: str

    @property
    def selectors(self) -> list[str]:
        """What, besides the path, may decide which file the server gives."""
        pairs = [(each.partition("=")[0].lower(), each) for each in self.query.split("&") if each]
        is_azure = {"sig", "sv"} <= {name for name, _ in pairs}
        signing = _AZURE_SIGNING if is_azure else _SIGNING
        return [each for name, each in pairs if not signing.fullmatch(name)] + ([self.login] if self.login else [])


class _TaggedName(str):
    """A name that keeps its secret alive. Names that are made from it work for as long as it lives."""

    secret: Secret


def scheme_of(name: str) -> str:
    """Such as "s3", or "" for a path."""
    return match[1].lower() if (match := _SCHEME.match(name)) else ""


# Manifests and indexes go in this hidden folder. Beside the shards, other programs would mistake them for data.
SIDE_FOLDER = ".aioiter"


def join(folder: str, name: str) -> str:
    """As `os.path.join`, but with a slash under a URL on every platform."""
    return posixpath.join(folder, name) if scheme_of(folder) else os.path.join(folder, name)


def shared_folder(names: list[str]) -> str:
    """The deepest folder that all of these paths or URLs are under, with its slash."""
    shared = os.path.commonprefix(names)  # noqa: RUF071
    return shared[: shared.rfind("/") + 1]


def redacted(text: str) -> str:
    """Text that may quote a URL, without its password and query."""
    return _CREDENTIALS.sub(lambda match: "/..." if match[0][0] == "/" else "...", text) if ":/" in text else text


def hide_secrets(name: str) -> str:
    """Replace a link's login and query with a tag. A path comes back as it is.

    A name that has a tag already keeps it, and the result keeps that tag's secret alive.
    """
    if _URL_THROUGH_PATH.match(name.lstrip()):
        raise ValueError(f"{name.split(':')[0]}:/ has lost a slash, as a URL does in a Path; give the URL as a string")
    if scheme_of(name.strip()) and name != name.strip():
        name = name.strip()
    if local := _FILE_URL.fullmatch(name):
        from urllib.request import url2pathname  # The import is slow, and few programs need it.

        return url2pathname(local[1])
    match = _LINK.fullmatch(name)
    if match is None:
        if "://" in name and redacted(name) != name:
            raise ValueError(
                f"{redacted(name)} has a password or a query, which only an http or https link may have. Put "
                "credentials in ReadOptions(storage_options=...)"
            )
        return name
    scheme, login, rest, query = (part or "" for part in match.groups())
    if not _HOST.match(rest):
        raise ValueError("the link's host is malformed. In a password, write / as %2F, ? as %3F and # as %23")
    if not (login or query):
        return name
    tag, hidden = login, None
    if not _TAG.fullmatch(login):
        hidden = login, query
        tag = "hidden-" + hashlib.blake2b(ascii(hidden).encode(), digest_size=8, key=_TAG_KEY).hexdigest()
    tagged = _TaggedName(f"{scheme}{tag}@{rest}")
    tagged.secret = find_secret(tag, hidden)
    return tagged


def reveal(name: str) -> Link:
    match = _LINK.fullmatch(name)
    assert match is not None
    scheme, login, rest, query = (part or "" for part in match.groups())
    if _TAG.fullmatch(login):
        login, query = find_secret(login).reveal()
    return Link(scheme + rest, login, query)
