"""Loaders under Transformers' `Trainer`."""

from __future__ import annotations

from typing import Any

from aioiter.torch._loader import Loader


def plug_into(trainer: Any, train: Loader | None = None, evaluation: Loader | None = None) -> None:
    """Have a Hugging Face `Trainer` take its batches from loaders.

    Args:
        trainer: The trainer. Its own batch sizes and collator are not used for these.
        train: The loader for `train()`.
        evaluation: The loader for `evaluate()`, unless that is given a data set.
    """
    if train is not None:
        trainer.train_dataset = train.dataset
        trainer.get_train_dataloader = lambda: trainer.accelerator.prepare(train)
    if evaluation is not None:
        trainer.eval_dataset, usual = evaluation.dataset, trainer.get_eval_dataloader

        def get_eval_dataloader(dataset: Any = None) -> Any:
            is_ours = dataset is None or dataset is evaluation.dataset
            return trainer.accelerator.prepare(evaluation) if is_ours else usual(dataset)

        trainer.get_eval_dataloader = get_eval_dataloader
