import random

import numpy as np
from handmade import Records
from harness import main
from spdl.pipeline import PipelineBuilder


def run(source, batch_size, threads):
    def order():
        while True:
            keys = random.sample(range(len(source)), len(source))
            yield from (keys[at : at + batch_size] for at in range(0, len(keys), batch_size))

    def load(keys):
        rows, labels = zip(*(source[key] for key in keys), strict=True)
        return np.stack(rows) if source.side else rows, labels

    pipeline = (
        PipelineBuilder()
        .add_source(order())
        .pipe(load, concurrency=int(threads))
        .add_sink(4)
        .build(num_threads=int(threads))
    )
    with pipeline.auto_stop():
        for _, labels in pipeline:
            yield labels


main(
    {
        "records": lambda data, threads=2: run(Records(data, "faces"), 256, threads),
        "faces": lambda data, threads=2: run(Records(data, "faces", 112), 64, threads),
        "photos": lambda data, threads=2: run(Records(data, "photos", 224), 64, threads),
    }
)
