#!/usr/bin/env python3
"""Tokenise the text races' 100,000 documents to the disk, with aioiter and with `datasets`, in turns.

The argument is the folder of the races' data. Both get the same function, around a BPE that is trained here.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import datasets
import tokenizers
import transformers
from loaders.harness import memory_mb

import aioiter

ROUNDS = 3


def by_datasets(paths, tokenise, folder):
    """Only `map` is timed, and not the copy to Arrow that `load_dataset` makes first."""
    datasets.disable_progress_bars()
    rows = datasets.load_dataset("parquet", data_files=paths, split="train", cache_dir=folder)
    start = time.perf_counter()
    return len(rows.map(tokenise, batched=True, remove_columns=rows.column_names)), start


def by_aioiter(paths, tokenise, folder):
    start = time.perf_counter()
    tokens = aioiter.dataset(paths, columns=["text"]).map(tokenise, batched=True)
    return aioiter.write(tokens, f"{folder}/part-%05d.bin"), start


def tokenise_once(program, tokenizer_file, *paths):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=tokenizer_file)

    def tokenise(rows):
        return {"input_ids": tokenizer(rows["text"], return_attention_mask=False)["input_ids"]}

    with tempfile.TemporaryDirectory() as folder:
        before = memory_mb("VmRSS")
        count, start = {"datasets": by_datasets, "aioiter": by_aioiter}[program](list(paths), tokenise, folder)
        assert count == 100_000
        print(time.perf_counter() - start, memory_mb("VmHWM") - before, memory_mb("VmHWM"))


def main(folder):
    paths, runs = sorted(Path(folder).glob("text-*.parquet")), {"datasets": [], "aioiter": []}
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(aioiter.dataset(paths)[:5000]["text"], 32_000, show_progress=False)
        tokenizer.save(file.name)
        for program in [*runs] * ROUNDS:
            said = subprocess.check_output([sys.executable, __file__, program, file.name, *paths], text=True)
            runs[program].append(list(map(float, said.split())))
            print(program, said, end="", file=sys.stderr)
    for program, own in runs.items():
        seconds, added, peak = map(statistics.median, zip(*own, strict=True))
        print(f"{program:9}{seconds:6.1f} s, {added:5.0f} MB above the {peak - added:.0f} of the imports")


if __name__ == "__main__":
    (main if len(sys.argv) == 2 else tokenise_once)(*sys.argv[1:])
