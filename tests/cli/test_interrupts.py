"""A command that is stopped leaves all of its outputs, or none."""

import os
import signal
import subprocess
import sys
import weakref

import numpy as np
import pytest

from aioiter import write
from aioiter._cli.interrupts import interruptible
from aioiter._cli.main import main
from aioiter._writers.interrupts import uninterrupted
from tests.support.files import numbered, snapshot
from tests.support.interrupts import check_that_ctrl_c_leaves_all_or_nothing
from tests.support.pictures import jpeg
from tests.support.running import eventually, linux_only, thorough_only

pytestmark = linux_only


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The inputs are in `tmp_path`, and the commands run in this folder."""
    for count, classes in (4, ["cat", "dog"]), (6, ["ant", "cat"]):
        numbered(tmp_path / f"{count}.rec", count)
        for name in classes:
            (tmp_path / f"classes-{count}" / name).mkdir(parents=True)
            (tmp_path / f"classes-{count}" / name / "a.jpg").write_bytes(jpeg(8, 8, count))
        write([{"data": np.zeros(2, np.uint8), "label": at} for at in range(count)], tmp_path / f"{count}.tar")
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize(
    "command",
    [
        "pack ../classes-{} a.rec",
        "split ../{}.rec a.rec b.rec --sizes 0.5 0.5",
        "convert ../{}.tar a --to idx --labels b",
        "unpack ../{}.rec loose",
    ],
)
@thorough_only
def test_outputs_that_belong_together_are_replaced_together(folder, command):
    def replace():
        status = main([*command.format(6).split(), "--force"])
        if status == 130:
            raise KeyboardInterrupt
        assert status == 0

    assert main(command.format(4).split()) == 0
    check_that_ctrl_c_leaves_all_or_nothing(folder, replace)


def test_a_split_whose_last_part_fails_replaces_no_part(run, folder):
    run("split", "../4.rec", "a.rec", "b.rec", "--sizes", 2, 2)
    before = snapshot(folder)
    run("split", "../6.rec", "a.rec", "b.tar", "--sizes", 3, 3, "--force", status=2)
    assert snapshot(folder) == before


def test_a_signal_that_lands_in_a_finaliser_is_not_lost():
    steps = []
    with pytest.raises(KeyboardInterrupt), interruptible():
        weakref.finalize(np.zeros(1), signal.raise_signal, signal.SIGTERM)
        (lambda: steps.append("went on"))()
    assert not steps and sys.getprofile() is None


@pytest.mark.parametrize("signals", [1, 2])
def test_only_the_first_signal_is_put_off(signals):
    survived = 0
    with pytest.raises(KeyboardInterrupt), interruptible(), uninterrupted():
        for _ in range(signals):
            signal.raise_signal(signal.SIGTERM)
            survived += 1
    assert survived == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_from_outside_leaves_no_partial_output(tmp_path, remote, mount, number):
    (tmp_path / "out").mkdir()
    (remote / "slow").write_text("x")
    (tmp_path / "quick").write_text("x")
    # The command cannot finish before the signal, since reading its last file hangs.
    link = mount(direct_io=True)
    link.hang(True)
    names = ["quick"] * 5000 + [link.path / "slow"]
    (tmp_path / "a.lst").write_text("".join(f"{key}\t0\t{name}\n" for key, name in enumerate(names)))
    command = [sys.executable, "-m", "aioiter", "pack", "a.lst", "out/a.rec"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as child:
        try:
            eventually(lambda: os.listdir(tmp_path / "out"))
        finally:
            child.send_signal(number)
            link.hang(False)
        assert (child.communicate(timeout=60)[1], child.returncode) == (b"aioiter: interrupted\n", 130)
    assert os.listdir(tmp_path / "out") == []
