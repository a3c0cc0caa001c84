import pytest

from aioiter._cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) <= bool(status) or words[0] == "unpack"
        return out + err

    return run
