import os

from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._storage.scratch import Scratch
from tests.support.running import linux_only


@linux_only
def test_what_a_late_job_writes_while_the_folder_is_removed_goes_too(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    scratch, late_blocks, rmdir = Scratch("set", None, None, ""), [0, 1, 2], os.rmdir

    def rmdir_after_a_write(path, **options):
        if path == scratch.folder and late_blocks:
            scratch.obtain(late_blocks.pop(), lambda file: file.write(b"rows"), NEVER_CANCELLED)
        rmdir(path, **options)

    monkeypatch.setattr(os, "rmdir", rmdir_after_a_write)
    scratch.close()
    assert not os.path.exists(scratch.folder) and not late_blocks
