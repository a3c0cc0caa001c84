"""s3://. botocore builds and signs each request as it would for itself, and libcurl sends it."""

from __future__ import annotations

import errno
from typing import Any, NoReturn
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from aioiter._core.extras import needs_extra
from aioiter._storage.remote.answers import error_code
from aioiter._storage.remote.client import Exchange
from aioiter._storage.remote.services import Request, Service, bucket_and_key, no_credentials, setting
from aioiter._storage.store import FolderEntry

with needs_extra("cloud", "reading s3://"):
    import botocore.config
    import botocore.exceptions
    import botocore.session


class _Prepared(BaseException):
    """Carries a finished request out of botocore, past its retries."""


def _intercept(request: Any, **_: object) -> NoReturn:
    headers = {name: value.decode() if isinstance(value, bytes) else value for name, value in request.headers.items()}
    raise _Prepared(Request(request.url, headers))


class S3(Service):
    """Range is not among the headers that must be signed, so one signature serves for every read of an object."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        self._session = botocore.session.Session(profile=options.get("profile"))
        self._clients: dict[str | None, Any] = {}
        self._regions: dict[str, str] = {}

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
        places = {"file": "{*}Contents/{*}Key", "folder": "{*}CommonPrefixes/{*}Prefix"}
        found = [FolderEntry(decode(key.text or ""), kind) for kind in places for key in page.findall(places[kind])]
        return found, page.findtext("{*}NextContinuationToken") or ""

    def corrects(self, name: str, answer: Exchange) -> bool:
        bucket, region = bucket_and_key(name)[0], answer.header("x-amz-bucket-region") or error_code(answer, "Region")
        is_elsewhere = answer.status in (301, 307, 400) and bool(region)
        if is_elsewhere:
            self._regions[bucket] = region
        return is_elsewhere

    def may_hide_absence(self, answer: Exchange) -> bool:
        return error_code(answer) == "AccessDenied"

    def _prepare(self, name: str, operation: str, **arguments: str) -> Request:
        try:
            getattr(self._client(self._regions.get(arguments["Bucket"])), operation)(**arguments)
        except _Prepared as prepared:
            request: Request = prepared.args[0]
        except botocore.exceptions.ParamValidationError:
            raise ValueError(f"{name} does not start with the name of a bucket") from None
        except (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError) as error:
            raise OSError(
                errno.ECONNREFUSED, f"credentials could not be fetched ({type(error).__name__})", name
            ) from None
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
            raise no_credentials(name, error) from None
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
            client = self._session.create_client("s3", **rest)
            client.meta.events.register("before-send.s3", _intercept)
            self._clients[region] = client
        return self._clients[region]
