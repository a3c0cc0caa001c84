"""The limit for an exact shuffle on a mount: one thread hints every record, and only a few are ever read."""

import os

import numpy as np
from harness import main

BATCH, BATCHES_AHEAD = 256, 4


def records(data):
    at = np.append(np.loadtxt(f"{data}/faces.idx", np.int64, usecols=1), os.path.getsize(f"{data}/faces.rec"))
    file, order = os.open(f"{data}/faces.rec", os.O_RDONLY), np.random.permutation(len(at) - 1)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    for start in range(0, len(order), BATCH):
        chosen = order[start : start + BATCH]
        for offset, end in zip(at[chosen].tolist(), at[chosen + 1].tolist(), strict=True):
            os.posix_fadvise(file, offset, end - offset, os.POSIX_FADV_WILLNEED)
        if (arrived := start - BATCHES_AHEAD * BATCH) >= 0:
            os.pread(file, 1, int(at[order[arrived + BATCH - 1]]))
            yield order[arrived : arrived + BATCH] // 50


main({"records": records})
