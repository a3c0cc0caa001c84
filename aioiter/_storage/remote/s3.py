"""s3://. botocore builds and signs each request as it would for itself, and libcurl sends it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from aioiter._core.extras import needs_extra
from aioiter._storage.remote.answers import error_code, may_pass
from aioiter._storage.remote.client import Exchange
from aioiter._storage.remote.services import Request, Service, bucket_and_key, listed_file, no_credentials, setting
from aioiter._storage.store import FolderEntry

with needs_extra("cloud", "reading s3://"):
    import botocore.config
    import botocore.exceptions
    import botocore.session

_ELSEWHERE = "IllegalLocationConstraintException", "PermanentRedirect"


class _Prepared(BaseException):
    """Carries a finished request out of botocore, past its retries."""


def _intercept(request: Any, **_: object) -> NoReturn:
    headers = {name: value.decode() if isinstance(value, bytes) else value for name, value in request.headers.items()}
    raise _Prepared(Request(request.url, headers))


class S3(Service):
    """Range is not among the headers that must be signed, so one signature serves for every read of an object."""

    request_seconds = 30  # botocore renews the session of a directory bucket only 45 seconds before its end.

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        self._session = botocore.session.Session(profile=options.get("profile"))
        self._clients: dict[str | None, Any] = {}
        self._regions: dict[str, str] = {}
        self._has_signed = False

    @property
    def proxies(self) -> Mapping[str, str] | None:
        return getattr(self.options.get("config"), "proxies", None)

    @property
    def certificates(self) -> str | None:
        return self._session.get_config_variable("ca_bundle")  # type: ignore[no-any-return]

    def download(self, name: str) -> Request:
        bucket, key = bucket_and_key(name)
        return self._prepare(name, "get_object", Bucket=bucket, Key=key)

    def listing(self, folder: str, page: str) -> Request:
        bucket, prefix = bucket_and_key(folder)
        more = {"ContinuationToken": page} if page else {}
        return self._prepare(folder, "list_objects_v2", Bucket=bucket, Prefix=prefix, Delimiter="/", **more)

    def entries(self, answer: Exchange) -> tuple[list[FolderEntry], str]:
        page = ElementTree.fromstring(answer.body)
        decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
        found = [FolderEntry(decode(key.text or ""), "folder") for key in page.findall("{*}CommonPrefixes/{*}Prefix")]
        for item in page.findall("{*}Contents"):
            key, size, etag = (item.findtext("{*}" + part) or "" for part in ("Key", "Size", "ETag"))
            found.append(listed_file(decode(key), size, etag))
        return found, page.findtext("{*}NextContinuationToken") or ""

    def corrects(self, name: str, answer: Exchange) -> bool:
        bucket, region = bucket_and_key(name)[0], answer.header("x-amz-bucket-region") or error_code(answer, "Region")
        if not region and error_code(answer) in _ELSEWHERE:
            region = self._ask_for_region(bucket)
        is_elsewhere = answer.status in (301, 307, 400) and bool(region)
        if is_elsewhere:
            self._regions[bucket] = region
        return is_elsewhere

    def may_hide_absence(self, answer: Exchange) -> bool:
        return error_code(answer) == "AccessDenied"

    def _ask_for_region(self, bucket: str) -> str:
        try:
            answer = self._client(self._regions.get(bucket)).head_bucket(Bucket=bucket)
        except botocore.exceptions.ClientError as error:  # A refusal names the region too.
            answer = error.response
        except botocore.exceptions.BotoCoreError:
            return ""
        return str(answer["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region", ""))

    def _add_headers(self, request: Any, **_: object) -> None:
        """S3 refuses headers of its own that are not signed."""
        for name, value in self.headers.items():
            if name.lower().startswith("x-amz-"):
                del request.headers[name]
                request.headers[name] = value

    def _prepare(self, name: str, operation: str, **arguments: str) -> Request:
        try:
            getattr(self._client(self._regions.get(arguments["Bucket"])), operation)(**arguments)
        except _Prepared as prepared:
            request: Request = prepared.args[0]
        except botocore.exceptions.ParamValidationError:
            raise ValueError(f"{name} does not start with the name of a bucket") from None
        except (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError) as error:
            raise no_credentials(name, error, may_pass=True) from None
        except botocore.exceptions.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            raise no_credentials(name, error, may_pass=may_pass(status, error.response["Error"].get("Code"))) from None
        except botocore.exceptions.BotoCoreError as error:
            raise no_credentials(name, error, may_pass=self._has_signed) from None
        self._has_signed = True
        return request

    def _client(self, region: str | None) -> Any:
        if region not in self._clients:
            rest = {
                name: value for name, value in self.options.items() if name not in ("profile", "region", "anonymous")
            }
            config = botocore.config.Config(
                signature_version=botocore.UNSIGNED if self.options.get("anonymous") else None,
                response_checksum_validation="when_required",
            )
            rest["config"] = config.merge(rest["config"]) if "config" in rest else config
            rest["region_name"] = region or rest.get("region_name") or setting(self.options, "region", "AWS_REGION")
            verify = os.fspath(self.verify) if isinstance(self.verify, os.PathLike) else self.verify
            client = self._session.create_client("s3", verify=verify, **rest)
            for operation in "GetObject", "ListObjectsV2":  # While it signs, botocore may send requests of its own.
                client.meta.events.register(f"before-sign.s3.{operation}", self._add_headers)
                client.meta.events.register(f"before-send.s3.{operation}", _intercept)
            self._clients[region] = client
        return self._clients[region]
