"""What a server's answer means. No message quotes its body, since that may repeat a signature."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import re
import time
from collections.abc import Sequence
from email.utils import parsedate_to_datetime
from http.client import responses

from aioiter._core.errors import StorageError
from aioiter._core.extras import needs_extra
from aioiter._core.urls import reveal, scheme_of
from aioiter._storage.remote.client import Exchange
from aioiter._storage.store import FileInfo

with needs_extra("cloud", "reading a URL"):
    import pycurl

REDIRECTED = 301, 302, 303, 307, 308

_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})")
_UNSATISFIED = re.compile(r"bytes \*/(\d{1,18})")
_SPENT_LIMIT = re.compile(r"r=0 *; *t=(\d{1,9})")
# AWS gives these codes the status 400 too.
_THROTTLING = {"Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled", "SlowDown"}
_THROTTLING |= {"RequestThrottledException", "TooManyRequestsException", "RequestLimitExceeded"}
_LASTING = {pycurl.E_SSL_CACERT, pycurl.E_SSL_CACERT_BADFILE, pycurl.E_URL_MALFORMAT, pycurl.E_UNSUPPORTED_PROTOCOL}


def error_code(answer: Exchange, element: str = "Code") -> str:
    """The word by which S3 and Azure name an error."""
    match = re.search(rb"<%s>([\w.-]{1,60})</" % element.encode(), answer.body)
    return match[1].decode() if match else ""


def is_success(answer: Exchange) -> bool:
    """That includes a refused range, as of an empty file, and a whole file that is larger than the range asked for."""
    is_too_large = answer.status == 200 and answer.failure == pycurl.E_FILESIZE_EXCEEDED
    return is_too_large or (answer.status in ((200, 206, 416) if answer.span else (200,)) and not answer.failure)


def is_throttled(answer: Exchange) -> bool:
    return answer.status in (429, 503) or (answer.status == 400 and error_code(answer) in _THROTTLING)


def may_pass(status: int, code: str | None) -> bool:
    return status in (408, 429) or status >= 500 or code in _THROTTLING or code == "RequestTimeout"


def asked_wait(answer: Exchange) -> float:
    """The seconds that a throttling server wants to be left alone."""
    wait = answer.header("retry-after")
    if wait.isdecimal():
        return int(wait[:9])
    with contextlib.suppress(ValueError):
        until, now = parsedate_to_datetime(wait).timestamp(), time.time()
        with contextlib.suppress(ValueError):  # The two clocks may disagree.
            now = parsedate_to_datetime(answer.header("date")).timestamp()
        return max(until - now, 0)
    return max(map(int, _SPENT_LIMIT.findall(answer.header("ratelimit"))), default=0)


def stated_size(answer: Exchange) -> int:
    """The file's size by an answer that refuses a range, or 0 if it does not say."""
    return int(match[1]) if (match := _UNSATISFIED.fullmatch(answer.header("content-range"))) else 0


def is_refusal(answer: Exchange) -> bool:
    """Whether the credentials were not accepted. S3 answers an expired token with 400."""
    return answer.status in (401, 403) or "Token" in error_code(answer)


def error_of(answer: Exchange, name: str, *, has_worked: bool) -> OSError:
    """The error for an answer that is no success. Its errno tells the retries whether it may pass."""
    if answer.status < 300:
        is_unknown_host = answer.failure == pycurl.E_COULDNT_RESOLVE_HOST and not has_worked
        if answer.failure in _LASTING or is_unknown_host:
            return StorageError(errno.EPROTO, answer.explanation, name)
        is_late = answer.failure == pycurl.E_OPERATION_TIMEDOUT
        return OSError(errno.ETIMEDOUT if is_late else errno.ECONNRESET, answer.explanation or "no answer", name)
    code = error_code(answer)
    reason = f"the server answered {answer.status} {code or responses.get(answer.status, '')}".strip()
    if answer.status in (404, 410):
        return FileNotFoundError(errno.ENOENT, reason, name)
    if is_refusal(answer):
        return PermissionError(errno.EACCES, f"{reason}; check the name, the credentials and their rights", name)
    if answer.refused_wait:
        reason += f", and asks for a wait of {answer.refused_wait:,.0f} s, which would make too long a wait in all"
    elif may_pass(answer.status, code):
        return OSError(errno.EAGAIN, reason, name)
    return StorageError(errno.EPROTO, reason, name)


def version_of(answer: Exchange, name: str, headers: Sequence[str] = (), size: int | None = None) -> FileInfo:
    """The version of the file that a successful answer is from.

    `headers` are those that the user has added to the request, and `size` is for a body that was not kept.
    """
    if answer.status == 206:
        match = _RANGE.fullmatch(answer.header("content-range"))
        if not match or answer.span is None or int(match[1]) != answer.span[0]:
            raise StorageError(errno.EPROTO, "the server answered with another range than was asked for", name)
        size = int(match[3])
        # A server may send only the start of a range, if it says so.
        if not 0 < answer.nbytes == int(match[2]) + 1 - int(match[1]) <= min(answer.span[1], size - answer.span[0]):
            raise OSError(errno.EIO, "the server sent fewer bytes than were asked for", name)
    elif size is None:
        size = answer.nbytes if answer.status == 200 else stated_size(answer)
    # A server may make its ETag from the date and the size, so neither tells apart the files behind one path.
    selectors = [*reveal(name).selectors, *headers] if scheme_of(name).startswith("http") else []
    link = (hashlib.sha256(ascii(selectors).encode()).hexdigest(),) if selectors else ()
    if etag := answer.header("etag"):
        return FileInfo(name, size, (etag, *link))
    query = reveal(name).query if scheme_of(name).startswith("http") else ""
    return FileInfo(name, size, (answer.header("last-modified"), hashlib.sha256(query.encode()).hexdigest(), *link))
