"""Loaders under Transformers' `Trainer`: which of them it gets, and how it weights their losses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from aioiter._readers.dataset import Dataset
from aioiter._readers.reader import Reader
from aioiter.torch._loader import Loader, loader_at, place_of
from aioiter.torch._place import Place
from aioiter.torch._training import Training


def plug_into(
    trainer: Any, train: Loader | None = None, evaluation: Loader | Mapping[str, Loader] | None = None
) -> None:
    """Have a Hugging Face `Trainer` take its batches from loaders.

    Each checkpoint then holds the loader's state, so a resume gives each remaining sample once, with another batch size
    or number of ranks too. `evaluate` and `predict` take a loader, its data set, or any other data set.

    Args:
        trainer: The trainer. Its own batch sizes and collator are not used for these.
        train: The loader for `train()`.
        evaluation: The loader for `evaluate()`, or a dict of several.
    """
    if train is not None:
        trainer.train_dataset = train.dataset
        trainer.get_train_dataloader = functools.partial(_prepared, trainer, train)
        Training(trainer, place_of(train)).take_over()
    loaders: dict[str | None, Loader] = {}
    if evaluation is not None:
        named = dict(evaluation) if isinstance(evaluation, Mapping) else {None: evaluation}
        # A loader has one place, and training must keep its own.
        loaders = {name: _like(each) if each is train else each for name, each in named.items()}
        datasets = {name: each.dataset for name, each in loaders.items()}
        trainer.eval_dataset = datasets.get(None, datasets)
    _Evaluation(trainer, loaders, train).take_over()


def _prepared(trainer: Any, loader: Loader) -> Any:
    place, arguments = place_of(loader), trainer.args
    place.shared_seed = arguments.seed if arguments.data_seed is None else arguments.data_seed
    if arguments.data_seed is not None:
        place.own_seed = arguments.data_seed
    place.settle_seed(draws=False)
    return trainer.accelerator.prepare(loader)


def _like(loader: Loader, source: Any = None, **options: Any) -> Loader:
    """A copy of the loader with a place of its own. Given a `source`, it reads all of that instead, in order."""
    given = place_of(loader).arguments
    if source is not None:
        given = replace(given.changed(shuffle=False, last_batch=None, **options), source=source)
    return loader_at(Place(given))


class _Evaluation:
    """Finds the loader for what `evaluate` or `predict` is given."""

    def __init__(self, trainer: Any, loaders: Mapping[str | None, Loader], train: Loader | None) -> None:
        self._trainer, self._loaders, self._train = trainer, loaders, train
        self._current: Loader | None = None

    def take_over(self) -> None:
        trainer = self._trainer
        trainer.get_eval_dataloader = functools.partial(self._loader, trainer.get_eval_dataloader, False)
        trainer.get_test_dataloader = functools.partial(self._loader, trainer.get_test_dataloader, True)
        trainer.prediction_step = functools.partial(self._step, trainer.prediction_step)

    def _loader(self, usual: Callable[[Any], Any], predicts: bool, given: Any = None, **named: Any) -> Any:
        given = next(iter(named.values()), given)
        ours = self._ours(given, predicts)
        loader = usual(given) if ours is None else _prepared(self._trainer, ours)
        self._current = loader if isinstance(loader, Loader) else None
        return loader

    def _ours(self, given: Any, predicts: bool) -> Loader | None:
        if isinstance(given, Loader):
            return given
        if isinstance(given, str | None):
            return self._loaders.get(given)
        for loader in self._loaders.values():
            if loader.dataset is given:
                # Predictions must line up with the data set.
                return _like(loader, given) if predicts and not place_of(loader).is_users_batcher else loader
        known = [*self._loaders.values(), *([] if self._train is None else [self._train])]
        model = next((each for each in known if not place_of(each).is_users_batcher), None)
        if model is None or not self._needs_ours(model, given):
            return None
        return _like(model, given, transform=None) if model is self._train else _like(model, given)

    def _needs_ours(self, model: Loader, dataset: Any) -> bool:
        """Trainer's own loader cannot batch samples, and knows nothing of a collator that only the loader was given."""
        from transformers import default_data_collator

        arguments = place_of(model).arguments
        collates = arguments.collate_fn is not None or "collate" in arguments.options
        gives_samples = isinstance(dataset, Reader) and not isinstance(dataset, Dataset)
        return gives_samples or (collates and self._trainer.data_collator is default_data_collator)

    def _step(self, usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        loss, *rest = usual(*arguments, **keywords)
        if self._current is not None and isinstance(loss, torch.Tensor):
            loss = loss.as_subclass(_Loss)
            loss.rows = place_of(self._current).latest_rows
        return loss, *rest


class _Loss(torch.Tensor):
    """Trainer weights a batch's loss by repeating it as often as its own batch size. This counts the batch's rows."""

    rows: int
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def repeat(self, *sizes: Any) -> torch.Tensor:
        return self.as_subclass(torch.Tensor).repeat(self.rows)
