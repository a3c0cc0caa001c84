"""The random generators that a sampler may draw from, and their states as text."""

from __future__ import annotations

import base64
import json
import random
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from aioiter._order.randomness import random_words

GLOBAL = {"torch": torch.default_generator, "numpy": np.random, "python": random}
_KINDS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random


def generators_of(holders: Iterable[Any]) -> dict[str, Any]:
    """Those among the objects' attributes, under names that are the same in the next run."""
    return {
        f"{number}.{name}": value
        for number, holder in enumerate(holders)
        for name, value in getattr(holder, "__dict__", {}).items()
        if isinstance(value, _KINDS) and not isinstance(value, random.SystemRandom)
    }


def states_of(generators: Mapping[str, Any]) -> dict[str, str]:
    return {name: _state_of(each) for name, each in generators.items()}


def seeded_states(seed: int, epoch: int) -> dict[str, str]:
    """States for the global generators that depend on these alone."""
    word = int(random_words(1, "sampler", seed, epoch)[0])
    seeded = torch.Generator().manual_seed(word), np.random.RandomState(word % 2**32), random.Random(word)
    return states_of(dict(zip(GLOBAL, seeded, strict=True)))


def restore(generators: Mapping[str, Any], states: Mapping[str, str]) -> None:
    for name in states.keys() & generators.keys():
        _restore(generators[name], states[name])


def _state_of(generator: Any) -> str:
    if isinstance(generator, torch.Generator):
        return base64.b64encode(generator.get_state().numpy().tobytes()).decode()
    if hasattr(generator, "getstate"):
        return json.dumps(generator.getstate())
    is_new_kind = isinstance(generator, np.random.Generator)
    state = generator.bit_generator.state if is_new_kind else generator.get_state(legacy=False)
    return json.dumps(state, default=np.ndarray.tolist)


def _restore(generator: Any, state: str) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8))
    elif hasattr(generator, "getstate"):
        version, words, gaussian = json.loads(state)
        generator.setstate((version, tuple(words), gaussian))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = json.loads(state)
    else:
        generator.set_state(json.loads(state))
