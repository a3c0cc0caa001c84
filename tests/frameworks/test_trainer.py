"""A `dataset` as it is, in Transformers' `Trainer` and collators."""

import json

import pytest

import aioiter
from tests.support.running import need

need("transformers", "frameworks")

import tokenizers
import torch
import transformers

from aioiter.torch import Loader, plug_into
from tests.frameworks.twins import ROWS, Model

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def rows(tmp_path):
    lines = [{"input_ids": [2 + at % 5] * (2 + at % 4), "label": at % 2, "note": "unused"} for at in range(12)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return lines


@pytest.fixture
def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{at}": at for at in range(8)}, "w1"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0")


def test_trainer_gives_the_same_model_as_from_a_list(tmp_path, rows, tokenizer):
    def losses(data):
        torch.manual_seed(0)
        config = transformers.BertConfig(
            vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
        )
        arguments = transformers.TrainingArguments(
            tmp_path / "out", per_device_train_batch_size=4, use_cpu=True, report_to=[], save_strategy="no"
        )
        model = transformers.BertForSequenceClassification(config)
        trainer = transformers.Trainer(model, arguments, train_dataset=data[2:], processing_class=tokenizer)
        return trainer.train().training_loss, trainer.evaluate(data[:2])["eval_loss"]

    assert losses(aioiter.dataset(tmp_path / "rows.jsonl")) == losses(rows)


@pytest.mark.parametrize("loader", [torch.utils.data.DataLoader, Loader])
def test_collators_get_plain_rows(tmp_path, rows, tokenizer, loader):
    data = aioiter.dataset(tmp_path / "rows.jsonl", columns=["input_ids"])
    collators = (
        transformers.DataCollatorWithPadding(tokenizer),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        transformers.DataCollatorWithFlattening(),
    )
    for collate in collators:
        expected = collate([{"input_ids": row["input_ids"]} for row in rows[:4]])
        torch.testing.assert_close(dict(next(iter(loader(data, 4, collate_fn=collate)))), dict(expected))


def train(folder, loader, checkpoint=None, **options):
    """The rows of each batch, and the trainer."""
    options = {"num_train_epochs": 3, "save_steps": 1, "use_cpu": True, "disable_tqdm": True, **options}
    trainer = transformers.Trainer(model := Model(), transformers.TrainingArguments(folder, **options))
    plug_into(trainer, loader)
    trainer.train(checkpoint and str(folder / f"checkpoint-{checkpoint}"))
    assert trainer.state.global_step == trainer.state.max_steps and trainer.lr_scheduler.get_last_lr()[0] == 0
    return model.seen


@pytest.mark.parametrize("policy", ["keep", "pad", "discard", "roll_over"])
@pytest.mark.parametrize("group", [1, 2])
def test_a_resume_gives_each_remaining_sample_once(tmp_path, policy, group):
    def loader(size):
        return Loader(ROWS, size, True, last_batch=policy)

    whole = train(tmp_path, loader(4), gradient_accumulation_steps=group)
    plain = Loader(ROWS, 4, True, last_batch=policy, seed=42)
    assert whole == [row for _ in range(3) for batch in plain for row in batch["row"].tolist()]
    for step in 1, 5, 6, 7:
        state = torch.load(tmp_path / f"checkpoint-{step}/loader_state_0.pth")["state"]
        for size in 4, 7:
            options = {"save_strategy": "no", "seed": 1, "gradient_accumulation_steps": group if size == 4 else 3}
            rest = train(tmp_path, loader(size), step, **options)
            (expected := loader(size)).load_state_dict(state)
            assert rest == [
                row for _ in range(state["epoch"], 3) for batch in expected for row in batch["row"].tolist()
            ]
            assert size == 7 or rest == whole[len(whole) - len(rest) :]


def test_a_checkpoint_of_two_ranks_resumes_on_one(tmp_path):
    half = Loader(ROWS, 4, True, seed=1, rank=0, world_size=2, last_batch="pad")
    other = Loader(ROWS, 4, True, seed=1, rank=1, world_size=2, last_batch="pad")
    before = train(tmp_path, half, num_train_epochs=1)[:4] + next(iter(other))["row"].tolist()
    assert sorted(before + train(tmp_path, Loader(ROWS, 4, True), 1, num_train_epochs=1)) == list(range(len(ROWS)))


def test_a_released_checkpoint_has_no_state_and_had_the_seed_0(tmp_path):
    whole = train(tmp_path, Loader(ROWS, 4, True, seed=0))
    (tmp_path / "checkpoint-8/loader_state_0.pth").unlink()
    assert train(tmp_path, Loader(ROWS, 4, True), 8) == whole[len(ROWS) + 8 :]


def test_an_iterable_with_no_length_resumes_in_its_second_epoch(tmp_path):
    class Shifted(torch.utils.data.IterableDataset):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return iter(ROWS[self.epoch : self.epoch + 8])

    whole = train(tmp_path, Loader(Shifted(), 4), max_steps=5)
    for step in 2, 3:
        assert train(tmp_path, Loader(Shifted(), 4), step, max_steps=5, save_strategy="no") == whole[4 * step :]


def test_predictions_line_up_with_their_data_set(tmp_path):
    trainer = transformers.Trainer(Model(), transformers.TrainingArguments(tmp_path, use_cpu=True))
    loader = Loader(ROWS, 4, True, drop_last=True, collate_fn=torch.utils.data.default_collate)
    plug_into(trainer, loader, loader)
    for rows in ROWS, ROWS[:7]:
        assert trainer.predict(rows).predictions.tolist() == list(range(len(rows)))
