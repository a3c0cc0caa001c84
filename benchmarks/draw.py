#!/usr/bin/env python3
"""Draw the manual's pictures: the races from results.json, and the others from what batchers really give.

This needs aioiter[docs]. `race.py --save benchmarks/results.json` updates the results.
"""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import aioiter

HERE = Path(__file__).resolve().parent
BLUE, GREY, ORANGE, PALE = "#1f6fb5", "#aab2ba", "#f2a541", "#d6e6f5"
RACES = {
    "idx": "Fashion-MNIST as float32",
    "records": "Raw 7 KB records",
    "tfrecord": "The same from TFRecord",
    "tar": "The same from tar shards",
    "faces": "Decoded 112x112 faces",
    "photos": "Photos, cropped to 224x224",
    "python": "A transform in pure Python",
    "store": "Raw photos from a simulated S3",
}
LOADERS = {
    "aioiter": "aioiter",
    "dali": "DALI",
    "grain": "Grain",
    "mxnet": "MXNet",
    "obstore": "Bare requests",
    "spdl": "SPDL",
    "tf": "tf.data",
    "torch": "DataLoader",
    "webdataset": "WebDataset",
}


def races():
    results = json.loads((HERE / "results.json").read_text())
    figure, panels = plt.subplots(4, 2, figsize=(9, 6.5), height_ratios=[6, 3, 5, 3], layout="constrained")
    figure.suptitle("Shuffled samples a second, on two cores")
    for panel, (race, title) in zip(panels.flat, RACES.items(), strict=True):
        rates, names = zip(
            *sorted((got["rate"], name) for name, got in results[race].items() if name in LOADERS), strict=True
        )
        bars = panel.barh(
            [LOADERS[name] for name in names], rates, color=[BLUE if name == "aioiter" else GREY for name in names]
        )
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set(xticks=[], xlim=(0, 1.25 * max(rates)))
        panel.set_title(title, loc="left")
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def last_batch():
    figure, panel = plt.subplots(figsize=(9, 2.9), layout="constrained")
    for row, policy in enumerate(["pad", "discard", "roll_over", "keep"]):
        panel.text(-1, -row, f'"{policy}"', ha="right", va="center", family="monospace")
        batcher = aioiter.Batcher(aioiter.ArrayReader(np.arange(7)), 3, last_batch=policy)
        for epoch in range(2):
            for step, batch in enumerate(batcher):
                for at, position in enumerate(batch.index):
                    colour = GREY if at >= 3 - batch.pad else ORANGE if at < batch.carried else PALE
                    box = {"boxstyle": "square,pad=0.45", "facecolor": colour, "edgecolor": "white"}
                    panel.text(12.5 * epoch + 3.6 * step + at, -row, position, ha="center", va="center", bbox=box)
    for epoch in range(2):
        panel.text(12.5 * epoch - 0.4, 0.75, f"Epoch {epoch}", weight="bold")
    keys = [plt.Rectangle((0, 0), 1, 1, color=colour) for colour in (GREY, ORANGE)]
    figure.legend(keys, ["filler", "rolled over"], loc="outside lower center", ncols=2, frameon=False)
    panel.set(xlim=(-4.5, 23), ylim=(-3.5, 1.2))
    panel.axis("off")
    return figure


def shuffles():
    count, sample_bytes = 10_000, 7000
    reader = aioiter.ArrayReader(np.zeros((count, sample_bytes), np.uint8))
    orders = {
        "No shuffle": False,
        "BufferShuffle": aioiter.BufferShuffle(count // 10),
        "BlockShuffle": aioiter.BlockShuffle(window_bytes=count // 5 * sample_bytes),
        "shuffle=True": True,
    }
    figure, panels = plt.subplots(1, 4, figsize=(9, 2.7), sharey=True, layout="constrained")
    for panel, (title, order) in zip(panels, orders.items(), strict=True):
        positions = np.concatenate([batch.key for batch in aioiter.Batcher(reader, 100, shuffle=order)])
        panel.scatter(np.arange(count), positions, s=0.6, linewidths=0, color=BLUE)
        panel.set(title=title, xlabel="Place in the epoch", xticks=[], yticks=[])
    panels[0].set_ylabel("Place in the file")
    return figure


if __name__ == "__main__":
    plt.rcParams["axes.titlesize"] = 10
    for draw in last_batch, shuffles, races:
        draw().savefig(HERE.parent / "docs/pictures" / f"{draw.__name__.replace('_', '-')}.png", dpi=110)
