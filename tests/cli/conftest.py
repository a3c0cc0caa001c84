import re

import pytest

from aioiter._cli.main import main
from tests.support.running import need


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        got = main(list(map(str, words)))
        out, err = capsys.readouterr()
        if missing := re.search(r"needs (\w+).*aioiter\[(\w+)\]", err):
            need(*missing.groups())
        assert got == status, err
        assert len(err.splitlines()) <= bool(status) or words[0] == "unpack"
        return out + err

    return run
