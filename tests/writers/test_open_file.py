"""`awrite` from async iterables, and to open files."""

import gzip
import json

import aiofiles
import anyio
import pytest

import aioiter
from tests.support.running import need, on_both_loops


async def rows(count, failure=None):
    for number in range(count):
        await anyio.lowlevel.checkpoint()
        yield {"txt": f"row {number}".encode()}
    if failure:
        raise failure


@on_both_loops
async def test_an_async_iterable_replaces_a_file_only_if_it_ends_well(tmp_path):
    path, closed = tmp_path / "a.tar", anyio.Event()
    assert await aioiter.awrite(rows(600), path) == 600
    with pytest.raises(ConnectionResetError):
        await aioiter.awrite(rows(300, ConnectionResetError()), path)

    async def endless():
        try:
            yield {"txt": b""}
            await anyio.sleep_forever()
        finally:
            closed.set()

    with anyio.move_on_after(0.5):
        await aioiter.awrite(endless(), path)
    await closed.wait()
    async with aioiter.TarReader(path) as reader:
        assert (await reader.read(599)).data == {"txt": b"row 599"}


@pytest.mark.parametrize(
    ("suffix", "module"),
    [("tar", "tarfile"), ("tar.gz", "gzip"), ("tfrecord", "google_crc32c"), ("parquet", "pyarrow")],
)
@on_both_loops
async def test_an_open_file_gets_the_bytes_that_a_path_gets(tmp_path, suffix, module):
    await anyio.to_thread.run_sync(need, module, "test")
    await aioiter.awrite(rows(600), stored := tmp_path / f"stored/a.{suffix}")
    async with await anyio.open_file(sent := tmp_path / f"a.{suffix}", "wb") as file:
        assert await aioiter.awrite(rows(600), file) == 600
        assert await anyio.Path(sent).read_bytes() == await anyio.Path(stored).read_bytes()
    assert {each.name async for each in anyio.Path(tmp_path).iterdir()} == {"stored", sent.name}


@pytest.mark.asyncio
async def test_an_upload_is_changed_and_sent_on(tmp_path):
    await anyio.Path(tmp_path / "in").write_text('{"a": 1}\n{"a": 2}\n')
    async with aiofiles.open(tmp_path / "in", "rb") as upload, aiofiles.open(tmp_path / "out", "wb") as onward:
        doubled = ({"a": 2 * sample["a"]} async for sample in aioiter.JsonlStream(upload))
        with pytest.raises(ValueError, match="pass format="):
            await aioiter.awrite(doubled, onward)
        await aioiter.awrite(doubled, onward, format="jsonl.gz")
    lines = gzip.decompress(await anyio.Path(tmp_path / "out").read_bytes()).splitlines()
    assert list(map(json.loads, lines)) == [{"a": 2}, {"a": 4}]
    async with aiofiles.open(tmp_path / "a.jsonl", "w") as text:
        with pytest.raises(TypeError, match="wb"):
            await aioiter.awrite([], text)


@on_both_loops
async def test_a_row_is_sent_before_the_next_has_come():
    class Narrow:
        content = b""

        async def write(self, content):
            self.content += content[:3]
            return len(content[:3])

    async def echoed():
        for number in range(3):
            yield {"a": number}
            while file.content.count(b"\n") <= number:
                await anyio.sleep(0.001)

    file = Narrow()
    with anyio.fail_after(30):
        await aioiter.awrite(echoed(), file, format="jsonl")
    assert list(map(json.loads, file.content.splitlines())) == [{"a": number} for number in range(3)]
