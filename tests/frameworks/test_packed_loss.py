"""The oracle of packing is a model: packed rows must give the loss of their documents alone."""

import numpy as np
import pytest

import aioiter
from tests.support.running import need

need("transformers", "frameworks")

import torch
import transformers

from aioiter.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore")

LENGTH, EOS = 12, 1


@pytest.fixture(scope="module", params=["eager", "sdpa"])
def model(request):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, initializer_range=0.5, attn_implementation=request.param, **sizes)
    return transformers.LlamaForCausalLM(config).eval()


def summed_loss(model, **inputs):
    with torch.no_grad():
        return float(model(**inputs, use_cache=False, num_items_in_batch=1).loss)


def pieces_of(documents, whole=False, overlap=0, too_long="error", **_):
    """Lists of (token, label), worked out without `pack`."""
    if whole:
        starts = [(each, at) for each in documents for at in range(0, len(each), LENGTH)]
        return [each[at : at + LENGTH] for each, at in starts if too_long == "split" or not at]
    line = [(number, pair) for number, each in enumerate(documents) for pair in each]
    rows = [line[at : at + LENGTH] for at in range(0, len(line) - LENGTH + 1, LENGTH - overlap)]
    return [[pair for own, pair in row if own == number] for row in rows for number in dict(row)]


@pytest.mark.parametrize(
    ("field", "options"),
    [
        (None, {"whole": True, "too_long": "split"}),
        (None, {"whole": True, "too_long": "truncate", "eos": EOS, "pad_id": 7}),
        ("labels", {"whole": True, "too_long": "split", "eos": EOS}),
        ("assistant_masks", {"whole": True, "too_long": "split", "eos": EOS}),
        ("labels", {}),
        ("labels", {"eos": EOS, "overlap": 3}),
    ],
)
def test_packed_rows_give_the_loss_of_their_documents(model, field, options):
    rng, items, documents = np.random.default_rng(0), [], []
    for size in [*rng.integers(1, 9, 12), 12, 30]:
        tokens, mask = rng.integers(2, 50, size), rng.random(size) < (0.7 if field else 1)
        labels = np.where(mask, tokens, -100)
        own = {field: labels if field == "labels" else mask} if field else {}
        items.append({"input_ids": tokens, "attention_mask": np.ones(size, int), **own})
        ending = [(EOS, EOS if mask[-1] else -100)] * ("eos" in options)
        documents.append([*zip(tokens, labels, strict=True), *ending])
    alone = 0
    for piece in pieces_of(documents, **options):
        tokens, labels = torch.tensor(piece).T[:, None]
        alone += summed_loss(model, input_ids=tokens, labels=labels)
    rows = aioiter.SequenceReader(items).map(lambda sample: sample.data).pack(LENGTH, **options)
    assert sum(summed_loss(model, **batch) for batch in Loader(rows, 3, shuffle=True)) == pytest.approx(alone, 1e-5)


def test_padding_on_the_left_is_that_of_transformers():
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0}, "pad"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad", padding_side="left")
    items = [{"input_ids": [5] * size, "attention_mask": [1] * size, "labels": [6] * size} for size in (2, 5)]
    batch = next(iter(Loader(items, 2, collate=aioiter.PadToLongest(side="left", multiple_of=4))))
    expected = transformers.DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=4)(items)
    torch.testing.assert_close(dict(batch), dict(expected))
