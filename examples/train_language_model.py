"""From Parquet to a tiny language model, in a job that resumes on any number of ranks.

pip install torch transformers pyarrow
python examples/train_language_model.py prepare 's3://bucket/web/*.parquet' 's3://bucket/books/*.parquet'
torchrun --nproc-per-node 2 examples/train_language_model.py train
"""

import os
import sys

import aioiter

CORPORA, VOCABULARY, EOS, LENGTH = ["web", "books"], 400, 0, 16


def prepare(*sources):
    from tokenizers import ByteLevelBPETokenizer

    corpora = [aioiter.dataset(source, columns=["text", "score"]) for source in sources]
    tokenizer = ByteLevelBPETokenizer()
    texts = (row["text"] for corpus in corpora for row in corpus[:1000])
    tokenizer.train_from_iterator(texts, VOCABULARY, show_progress=False, special_tokens=["<eos>"])

    def tokenise(rows):
        return {"input_ids": [each.ids for each in tokenizer.encode_batch(rows["text"])]}

    for name, corpus in zip(CORPORA, corpora, strict=True):
        good = corpus[corpus["score"] > 0.2]
        tokens = good.map(tokenise, batched=True)
        aioiter.write(tokens, f"tokens/{name}/part-%05d.bin")


def train():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    from aioiter.torch import Loader

    parts = [aioiter.TokenReader(f"tokens/{name}").pack(LENGTH, eos=EOS) for name in CORPORA]
    rows = aioiter.concat(parts)
    # With these shares, an epoch has each row once. Others repeat one corpus, or leave some of it out.
    loader = Loader(rows, 4, aioiter.MixShuffle(list(map(len, parts)), within=aioiter.BlockShuffle()), last_batch="pad")

    config = GPT2Config(vocab_size=VOCABULARY, n_embd=16, n_layer=1, n_head=1, bos_token_id=EOS, eos_token_id=EOS)
    model = torch.nn.parallel.DistributedDataParallel(GPT2LMHeadModel(config))
    optimiser, step, trained = torch.optim.AdamW(model.parameters()), 0, torch.zeros(len(rows))
    if os.path.exists("checkpoint.pt"):
        saved = torch.load("checkpoint.pt")
        for part, state in zip((model, optimiser, loader), saved["states"], strict=True):
            part.load_state_dict(state)
        step, trained = saved["step"], saved["trained"]
    is_first = torch.distributed.get_rank() == 0
    if is_first:
        print(f"starting after {step} steps")

    for batch in loader if loader.epoch == 0 else ():
        real = len(batch.index) - batch.pad
        labels = batch["input_ids"].masked_fill(batch["position_ids"] == 0, -100)  # A first token follows nothing.
        labels[real:] = -100
        model(**batch, labels=labels, use_cache=False, num_items_in_batch=labels.numel()).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

        counts = torch.bincount(torch.from_numpy(batch.index[:real]), minlength=len(rows))
        torch.distributed.all_reduce(counts)
        step, trained = step + 1, trained + counts
        if is_first and step % 10 == 0:
            states = [part.state_dict() for part in (model, optimiser, loader)]
            torch.save({"states": states, "step": step, "trained": trained}, "checkpoint.tmp")
            os.replace("checkpoint.tmp", "checkpoint.pt")
    if is_first:
        print(f"of {len(rows)} rows, {int((trained == 1).sum())} were trained on exactly once")


def train_on_this_rank():
    import torch.distributed.nn  # If it is imported later, it keeps the process group alive into the exit.

    torch.distributed.init_process_group("gloo")
    train()
    # The model is gone by now. One that outlives its process group can deadlock PyTorch as it is freed.
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    {"prepare": prepare, "train": train_on_this_rank}[sys.argv[1]](*sys.argv[2:])
