import grain
from handmade import Records
from harness import main


def run(source, batch_size, threads):
    options = grain.ReadOptions(num_threads=int(threads), prefetch_buffer_size=1024)
    samples = grain.MapDataset.source(source).shuffle(seed=0).repeat().to_iter_dataset(options)
    batches = samples.batch(batch_size, batch_fn=None if source.side else lambda rows: list(zip(*rows, strict=True)))
    for _, labels in batches:
        yield labels


main(
    {
        "records": lambda data, threads=0: run(Records(data, "faces"), 256, threads),
        "faces": lambda data, threads=2: run(Records(data, "faces", 112), 64, threads),
        "photos": lambda data, threads=2: run(Records(data, "photos", 224), 64, threads),
    }
)
