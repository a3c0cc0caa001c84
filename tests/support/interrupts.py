"""Press Ctrl-C at each moment of a job in turn."""

import contextlib
import itertools
import os
import shutil
import signal
import sys
import warnings

from tests.support.files import snapshot

# A signal most often arrives during one of these, and Python acts on it when the call returns.
SLOW_CALLS = {"open", "close", "write", "stat", "fsync", "flock", "chmod", "mkdir", "rename", "replace", "remove"}


@contextlib.contextmanager
def ctrl_c_after_call(number):
    """Gives a list, which holds the call's place once the signal has been sent."""
    calls, sent = itertools.count(), []

    def watch(frame, event, function):
        if event == "c_return" and is_slow(function) and next(calls) == number:
            sent.append(f"after {function.__name__} at {frame.f_code.co_filename}:{frame.f_lineno}")
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(watch)
    try:
        yield sent
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, previous)


def is_slow(function):
    is_of_the_system = function.__module__ in (os.name, "fcntl") or function.__qualname__.startswith("FileIO.")
    return is_of_the_system and function.__name__ in SLOW_CALLS


def check_that_ctrl_c_leaves_all_or_nothing(model, job):
    """`job` runs in copies of the folder `model`, and raises `KeyboardInterrupt` if it was interrupted."""
    outcomes = {}
    for number in itertools.count():
        folder = shutil.copytree(model, model.with_name(f"{model.name}-{number}"))
        has_stopped = False
        with contextlib.chdir(folder):
            try:
                with ctrl_c_after_call(number) as sent:
                    job()
            except KeyboardInterrupt:
                has_stopped = True
        assert has_stopped == bool(sent), sent
        if not sent:
            break
        outcomes[f"call {number}, {sent[0]}"] = snapshot(folder)
    old, new = snapshot(model), snapshot(folder)
    assert {place: sorted(left) for place, left in outcomes.items() if left not in (old, new)} == {}
    assert old != new and old in outcomes.values() and new in outcomes.values()


def killed_at_change(number, job):
    """Run `job` in a child, which gets SIGKILL just before it renames or removes a file after `number` others."""
    changes = itertools.count()

    def watch(event, arguments):
        if event in ("os.rename", "os.remove") and next(changes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python and JAX warn of a fork beside threads.
        child = os.fork()
    if not child:
        status = 1
        try:
            sys.addaudithook(watch)
            job()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)
