import os

import pytest

import aioiter
from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._storage.scratch import Scratch
from tests.support.running import linux_only, python


@linux_only
def test_what_a_late_job_writes_while_the_folder_is_removed_goes_too(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    scratch, late_blocks, rmdir = Scratch("set", None, None, ""), [0, 1, 2], os.rmdir

    def rmdir_after_a_write(path, **options):
        if path == scratch.folder and late_blocks:
            scratch.obtain(late_blocks.pop(), lambda: (piece for piece in [b"rows"]), NEVER_CANCELLED)
        rmdir(path, **options)

    monkeypatch.setattr(os, "rmdir", rmdir_after_a_write)
    scratch.close()
    assert not os.path.exists(scratch.folder) and not late_blocks


SLOW_REMOVAL = """
import multiprocessing, shutil, sys, time, warnings
import aioiter

def slowly(*arguments, remove=shutil.rmtree, **options):
    time.sleep(0.3)  # Large copies take longer to remove than closing waits.
    remove(*arguments, **options)

def read(closes):
    global reader
    shutil.rmtree, reader = slowly, aioiter.RecordReader("a.rec.gz")
    print(reader[0].data)
    if closes:
        reader.close()

if __name__ == "__main__":
    method, closes = sys.argv[1], sys.argv[2] == "True"
    if method == "main":
        read(closes)
    else:
        warnings.simplefilter("ignore", DeprecationWarning)  # Later Pythons warn of every fork beside threads.
        (child := multiprocessing.get_context(method).Process(target=read, args=(closes,))).start()
        child.join()
"""


@linux_only
@pytest.mark.parametrize(("method", "closes"), [("main", True), ("fork", True), ("fork", False), ("spawn", True)])
def test_a_process_that_ends_leaves_no_copies(tmp_path, method, closes):
    with aioiter.RecordWriter(tmp_path / "a.rec.gz") as writer:
        writer.write(b"x")
    (tmp_path / "job.py").write_text(SLOW_REMOVAL)
    done = python("job.py", method, closes, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (done.stdout, done.stderr) == ("b'x'\n", "")
    assert [os.listdir(root) for root in tmp_path.glob("aioiter-scratch*")] == [[]]
