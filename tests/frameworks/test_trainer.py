"""A `dataset` as it is, in Transformers' `Trainer` and collators."""

import json

import pytest

import aioiter
from tests.support.running import need

need("transformers", "frameworks")

import tokenizers
import torch
import transformers

from aioiter.torch import Loader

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
