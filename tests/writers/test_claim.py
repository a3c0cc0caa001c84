"""A writer that comes just as the last one leaves must not be taken for a killed one."""

import os
import threading
from pathlib import Path

from aioiter._writers.claim import Claim
from tests.support.running import linux_only

pytestmark = linux_only


def after_the_next(monkeypatch, name, step):
    """Take a step of another writer's when this thread's next call of `os.<name>` returns."""
    real, thread = getattr(os, name), threading.get_ident()

    def call(*arguments, **options):
        result = real(*arguments, **options)
        if threading.get_ident() == thread:
            monkeypatch.setattr(os, name, real)
            step()
        return result

    monkeypatch.setattr(os, name, call)


def check_that_its_files_are_safe(claim, path):
    (own := Path(claim.temporary_name(path))).touch()
    Path(path).with_name(".a.rec.writing").touch()  # Another writer has made the mark, and not yet locked it.
    Claim(path).release()
    assert own.exists()
    claim.release()
    assert list(own.parent.iterdir()) == []


def test_the_last_writer_leaves_after_a_new_one_has_opened_the_mark(tmp_path, monkeypatch):
    leaving = Claim(path := str(tmp_path / "a.rec"))
    after_the_next(monkeypatch, "open", leaving.release)
    check_that_its_files_are_safe(Claim(path), path)


def test_a_new_writer_comes_as_soon_as_the_last_one_has_unlocked_the_mark(tmp_path, monkeypatch):
    leaving, new = Claim(path := str(tmp_path / "a.rec")), []
    after_the_next(monkeypatch, "close", lambda: new.append(Claim(path)))
    leaving.release()
    check_that_its_files_are_safe(*new, path)
