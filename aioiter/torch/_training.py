"""Keep `Trainer.train` in step with a loader.

Trainer works out its place from the number of steps alone, as if every epoch had always had today's length. Here the
loader's state goes into each checkpoint, and the loader says where a run is and how many steps are left.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from aioiter.torch._place import Place


class Training:
    """Replaces some of a trainer's methods. Each replacement has the same name, and gets the original as `usual`."""

    def __init__(self, trainer: Any, place: Place) -> None:
        self._trainer, self._place = trainer, place
        self._checkpoint: str | None = None
        self._has_state = False

    def take_over(self) -> None:
        for own in (
            self._inner_training_loop,
            self.set_initial_training_values,
            self._init_training_state,
            self._run_epoch,
            self.get_resumed_dataloader,
            self._save_rng_state,
        ):
            usual = getattr(self._trainer, own.__name__, None)
            if usual is None:
                raise TypeError(
                    f"this Trainer has no {own.__name__}. plug_into needs Transformers 5.27, or one like it"
                )
            if isinstance(getattr(getattr(usual, "func", None), "__self__", None), Training):  # It was plugged before.
                usual = usual.args[0]
            setattr(self._trainer, own.__name__, functools.update_wrapper(functools.partial(own, usual), usual))

    def _inner_training_loop(self, usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self._checkpoint = keywords.get("resume_from_checkpoint")
        return usual(*arguments, **keywords)

    def _save_rng_state(self, usual: Callable[[str], None], folder: str) -> None:
        """Every rank calls this, before the checkpoint is complete. The state of its source may be its own."""
        usual(folder)
        arguments = self._trainer.args
        saved = {"state": self._place.state_dict(), "ranks": arguments.world_size}
        torch.save(saved, _state_path(folder, arguments.process_index))

    def set_initial_training_values(self, usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        options = self._trainer.args
        self._has_state = self._checkpoint is not None and not options.ignore_data_skip and self._load(self._checkpoint)
        if not self._has_state:
            self._place.set_epoch(0)
        epochs, updates, *counts, steps, max_steps = usual(*arguments, **keywords)
        if self._length() is not None and (self._checkpoint is None or self._has_state):
            if options.max_steps < 0:
                max_steps = self._steps_so_far() + sum(self._updates_left(options.num_train_epochs))
            elif self._has_state:
                steps_left = max_steps - self._steps_so_far()
                epochs = self._place.batcher.epoch + 1 + math.ceil(steps_left / max(updates - 1, 1))
        return epochs, updates, *counts, steps, max_steps

    def _load(self, folder: str) -> bool:
        options, place = self._trainer.args, self._place
        paths = [path for rank in (0, options.process_index) if os.path.exists(path := _state_path(folder, rank))]
        if not paths:
            place.loaded_seed = 0  # A checkpoint of 0.3.0 has no state, and this was its default.
            return False
        saved = torch.load(paths[0], weights_only=True)
        if saved["ranks"] == options.world_size:
            saved = torch.load(paths[-1], weights_only=True)
        elif place.arguments.split is False and saved["state"]["steps"]:
            raise ValueError(
                f"each rank has its own part of the data, so in the middle of an epoch the run resumes only on its "
                f"{saved['ranks']} ranks"
            )
        place.load_state_dict(saved["state"])
        return True

    def _steps_so_far(self) -> int:
        from transformers import TrainerState

        if self._checkpoint is None:
            return 0
        return int(TrainerState.load_from_json(os.path.join(self._checkpoint, "trainer_state.json")).global_step)

    def _length(self) -> int | None:
        try:
            return self._place.length()
        except TypeError:
            return None

    def _batches_done(self) -> int:
        return self._place.batcher.step or self._place.steps_to_replay

    def _updates_left(self, epochs: float) -> Iterator[int]:
        """The number of optimiser steps in each epoch that remains. The last epoch may be a fraction."""
        place = self._place
        group = self._trainer.args.gradient_accumulation_steps
        done = self._batches_done()
        for epoch, length in zip(range(place.batcher.epoch, math.ceil(epochs)), place.lengths(), strict=False):
            wanted = math.ceil(min(epochs - epoch, 1) * math.ceil(length / group)) * group
            yield math.ceil(max(min(wanted, length) - done, 0) / group)
            done = 0

    def _init_training_state(self, usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[int, int]:
        epoch, batches = usual(*arguments, **keywords)
        if self._has_state:
            return self._place.batcher.epoch, self._batches_done()
        self._place.set_epoch(epoch)
        self._place.steps_to_replay = batches
        return epoch, batches

    def _run_epoch(self, usual: Callable[..., Any], **keywords: Any) -> Any:
        """Trainer wants the batches behind it to fill whole updates, even if they were of another size."""
        self._place.set_epoch(keywords["epoch"])
        group = self._trainer.args.gradient_accumulation_steps
        done = self._batches_done()
        length = self._length()
        counted = keywords["steps_trained_in_current_epoch"] = math.ceil(done / group) * group
        if length is not None:
            if self._place.arguments.is_one_pass and self._place.arguments.options.get("last_batch") == "roll_over":
                length += 1  # What has rolled over may fill another batch. Asking for one too many does no harm.
            steps = keywords["steps_in_epoch"] = max(counted + length - done, 1)
            keywords["num_update_steps_per_epoch"] = math.ceil(steps / group)
        return usual(**keywords)

    def get_resumed_dataloader(self, usual: Callable[..., Any], loader: Any, batches: int) -> Any:
        return loader  # It is at its place already.


def _state_path(folder: str, rank: int) -> str:
    return os.path.join(folder, f"loader_state_{rank}.pth")
