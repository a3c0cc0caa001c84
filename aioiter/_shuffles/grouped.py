"""P x K batches: runs of samples from one group.

The groups are dealt in laps. A lap is a fresh permutation of them, cut into whole batches, so no batch has a group
twice. From lap to lap, a group goes through its members in a random order.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arguments import integer
from aioiter._core.arrays import Indices, digest
from aioiter._order.groups import Groups, group_by, one_for_each_sample
from aioiter._order.randomness import key_for, permute_each, words_for
from aioiter._order.schedule import Schedule
from aioiter._shuffles.drawn import DrawnOrder, labels_for
from aioiter._shuffles.order import Epoch, EpochOrder


class GroupShuffle(DrawnOrder):
    """Runs of samples from one group, with no group twice in a global batch: the P x K batches of metric learning.

    Every group comes equally often. Only a group with fewer than `size` samples repeats one within its run.

    Args:
        size: The samples in a run, which is K. It must divide the batch size.
        groups: A value for each sample. By default the labels are the groups.
        samples: The draws in an epoch. By default that is the reader's length.
    """

    depends_on = ("global_batch_size",)

    def __init__(self, size: int, groups: Any = None, samples: int | None = None) -> None:
        super().__init__(samples)
        self.size, self.groups = integer("size", size, 1), groups

    @property
    def name(self) -> str:
        return f"groups {self.size} {self.samples}"

    def check(self, schedule: Schedule) -> None:
        if schedule.batch_size % self.size:
            raise ValueError(f"GroupShuffle's size, {self.size}, must divide the batch size, {schedule.batch_size}")

    def arrange(self, epoch: Epoch) -> EpochOrder:
        if self.groups is None:
            values = labels_for(epoch, "GroupShuffle")
        else:
            values = one_for_each_sample("groups", self.groups, epoch.count)
        groups = group_by(values)
        length = self.length(epoch)
        batch = epoch.schedule.global_batch_size
        if len(groups.sizes) < batch // self.size:
            raise ValueError(
                f"a batch of {batch} in runs of {self.size} needs {batch // self.size} groups, but there are only "
                f"{len(groups.sizes)}"
            )
        whole_batches_end = (length + epoch.carried) // batch * batch

        def positions(draws: Indices) -> Indices:
            # A last, short batch is the start of the next epoch's first, so that it is whole if it rolls over.
            slots = draws + epoch.carried
            found = self._look_up(groups, slots, batch, epoch.seed, epoch.number)
            if whole_batches_end and (is_short := slots >= whole_batches_end).any():
                found[is_short] = self._look_up(groups, slots[is_short] % batch, batch, epoch.seed, epoch.number + 1)
            return found

        return EpochOrder(length, positions, digest=digest(values))

    def _look_up(self, groups: Groups, slots: Indices, batch: int, seed: int, epoch: int) -> Indices:
        runs, within = np.divmod(slots, self.size)
        runs_a_batch = batch // self.size
        laps, turns = np.divmod(runs, len(groups.sizes) // runs_a_batch * runs_a_batch)
        chosen = permute_each(turns, len(groups.sizes), words_for(laps, key_for("laps", seed, epoch)))
        sizes = groups.sizes[chosen]
        rounds, visits = np.divmod(laps, np.maximum(sizes // self.size, 1))
        keys = words_for(rounds, words_for(chosen, key_for("members", seed, epoch)))
        return groups.member(chosen, permute_each((visits * self.size + within) % sizes, sizes, keys))
