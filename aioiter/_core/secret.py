"""Keys, tokens and signatures, which reach the processes that read for us and nothing else."""

from __future__ import annotations

import secrets
import sys
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

_alive: weakref.WeakValueDictionary[str, Secret] = weakref.WeakValueDictionary()


class Secret:
    """A value that is known by a random tag, and is forgotten when nothing refers to it.

    A pickle holds only the tag, as it may end up in a checkpoint. The picklers of `multiprocessing` and of Ray add the
    value, since they send it to another process of the same job.
    """

    def __init__(self, value: Any, tag: str | None = None) -> None:
        self.tag = tag or f"hidden-{secrets.token_hex(8)}"
        self._value = value
        if value is not None:
            _alive[self.tag] = self

    def reveal(self) -> Any:
        if self._value is None:
            raise ValueError(
                "this reader was pickled, which leaves out its keys, tokens and signatures. Make the reader again in "
                "this process"
            )
        return self._value

    def __repr__(self) -> str:
        return self.tag

    def __reduce__(self) -> tuple[Any, ...]:
        # Ray has no hook that works before it is imported, so its pickler is known by the calling frame.
        is_for_ray = sys._getframe(1).f_globals.get("__name__", "").startswith("ray.cloudpickle")
        return with_value(self) if is_for_ray else (find_secret, (self.tag,))


def find_secret(tag: str, value: Any = None) -> Secret:
    """The secret with this tag, if this process has it, or else a new one."""
    return _alive.get(tag) or Secret(value, tag)


def with_value(secret: Secret) -> tuple[Any, ...]:
    """The reducer for a pickle that goes straight to another process."""
    return find_secret, (secret.tag, secret._value)


ForkingPickler.register(Secret, with_value)
