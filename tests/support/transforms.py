"""Transforms that worker processes can import."""

import os
import time
from dataclasses import dataclass

import numpy as np

import aioiter


def ragged(sample, rng):
    if sample.key % 7 == 3:
        raise aioiter.FormatError("bad")
    return rng.random(rng.integers(2, 6)), sample.label


def with_pid(sample, rng):
    return sample.data, os.getpid()


@dataclass
class Add:
    amount: int

    def __call__(self, sample, rng):
        return sample.data + self.amount, sample.label


class Odd(Exception):
    def __init__(self, first, second):
        super().__init__(first)


@dataclass
class FailAt:
    key: int
    how: str

    def __call__(self, sample, rng):
        if sample.key != self.key:
            return sample
        if self.how == "exit":
            os._exit(1)
        time.sleep(3600 * (self.how == "hang"))
        raise Odd(1, 2) if self.how == "odd" else KeyError("absent")


def exit_after(seconds):
    time.sleep(seconds)
    os._exit(1)


def large(sample, rng):
    return np.full(100_000, sample.data, np.uint8), {"small": sample.data, "large": np.full(9000, sample.data)}
