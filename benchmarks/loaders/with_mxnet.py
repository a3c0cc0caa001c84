import random

import mxnet as mx
from harness import MEAN, STD, main


def epochs(it):
    while True:
        for batch in it:
            batch.data[0].wait_to_read()
            yield batch.label[0].asnumpy()
        it.reset()


def idx(data):
    return epochs(
        mx.io.MNISTIter(
            image=f"{data}/train-images-idx3-ubyte",
            batch_size=128,
            silent=True,
            label=f"{data}/train-labels-idx1-ubyte",
            shuffle=True,
        )
    )


def records(data, name="faces"):
    file = mx.recordio.MXIndexedRecordIO(f"{data}/{name}.idx", f"{data}/{name}.rec", "r")
    keys = list(file.keys)
    while True:
        random.shuffle(keys)
        for at in range(0, len(keys), 256):
            yield [mx.recordio.unpack(file.read_idx(key))[0].label for key in keys[at : at + 256]]


def images(data, name, side, **more):
    return epochs(
        mx.io.ImageRecordIter(
            path_imgrec=f"{data}/{name}.rec",
            path_imgidx=f"{data}/{name}.idx",
            data_shape=(3, side, side),
            batch_size=64,
            shuffle=True,
            rand_mirror=True,
            preprocess_threads=2,
            verbose=False,
            mean_r=MEAN[0],
            mean_g=MEAN[1],
            mean_b=MEAN[2],
            std_r=STD[0],
            std_g=STD[1],
            std_b=STD[2],
            **more,
        )
    )


main(
    {
        "idx": idx,
        "records": records,
        "huge": lambda data: records(data, "huge"),
        "faces": lambda data: images(data, "faces", 112),
        "photos": lambda data: images(
            data,
            "photos",
            224,
            random_resized_crop=True,
            min_random_area=0.08,
            max_aspect_ratio=4 / 3,
            min_aspect_ratio=3 / 4,
            inter_method=1,
        ),
    }
)
