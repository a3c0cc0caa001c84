"""Data-loading code that runs under real MXNet and under aioiter.mx. `record.py` stores what MXNet makes of it."""

import shutil

import numpy as np

MAGIC = b"\x0a\x23\xd7\xce"
PAYLOADS = [b"", b"abcde", b"a" + MAGIC, MAGIC, b"abcd" + MAGIC + b"e", MAGIC + MAGIC + b"x", bytes(range(256))]
LABELS = [0.0, 1.5, -3.0, 16777216.0, 4.0, 5.0, 6.0]
KEYS = [7, 0, 300, 2, 41, 5, 6]
SIZES = [(30, 44), (48, 32), (24, 24), (12, 40), (14, 10), (33, 35), (60, 90)]
SHAPE = (3, 16, 20)


def picture(number, height, width):
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / (4 + channel + number) + y / (7 + number - channel) + channel) for channel in range(3)]
    return (127 + 110 * np.stack(waves, axis=2)).astype(np.uint8)


def objects(number):
    return [value for n in range(number % 3 + 1) for value in (n + number, 0.1 * n, 0.2, 0.5 + 0.1 * n, 0.9)]


def write_records(mx, folder):
    """These files must come out byte for byte the same."""
    plain = mx.recordio.MXRecordIO(f"{folder}/bare.rec", "w")
    for payload in PAYLOADS:
        plain.write(payload)
    plain.close()
    vectors = [[label, key, -1.0] for label, key in zip(LABELS, KEYS, strict=True)]
    for name, labels in ("scalars", LABELS), ("vectors", vectors):
        indexed = mx.recordio.MXIndexedRecordIO(f"{folder}/{name}.idx", f"{folder}/{name}.rec", "w")
        for key, label, payload in zip(KEYS, labels, PAYLOADS, strict=True):
            indexed.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, label, key, 0), payload))
        indexed.close()


def write_images(mx, folder):
    for name, label_of in ("images", float), ("boxes", lambda number: [2, 5, *objects(number)]):
        file = mx.recordio.MXIndexedRecordIO(f"{folder}/{name}.idx", f"{folder}/{name}.rec", "w")
        for number, size in enumerate(SIZES):
            header = mx.recordio.IRHeader(0, label_of(number), number, 0)
            form = {"img_fmt": ".png", "quality": 9} if number == 2 else {"quality": 80}
            file.write_idx(number, mx.recordio.pack_img(header, picture(number, *size), **form))
        file.close()


def prepare(mx, golden, folder):
    """Everything else that `run` reads, made from the stored files."""
    for name in "images.rec", "images.idx", "boxes.rec", "boxes.idx", "turned.jpg":
        shutil.copy(f"{golden}/{name}", folder)
    records = mx.recordio.MXRecordIO(f"{folder}/images.rec", "r")
    with open(f"{folder}/two.lst", "w") as two, open(f"{folder}/boxes.lst", "w") as boxes:
        for number in range(len(SIZES)):
            with open(f"{folder}/{number}.img", "wb") as image:
                image.write(mx.recordio.unpack(records.read())[1])
            print(number, number + 10, number / 2, f"{number}.img", sep="\t", file=two)
            print(number, 2, 5, *objects(number), f"{number}.img", sep="\t", file=boxes)
    records.close()
    with open(f"{folder}/digits", "wb") as digits, open(f"{folder}/digit-labels", "wb") as labels:
        digits.write(np.array([0x803, 10, 3, 4], ">u4").tobytes() + bytes(range(120, 240)))
        labels.write(np.array([0x801, 10], ">u4").tobytes() + bytes(range(10)))


def run(mx, folder, parts):
    """A dict of arrays. Those whose names end in "pixels" may differ by 2 levels."""
    results = {}
    for part in parts:
        for name, value in part(mx, folder):
            results.update(epochs(name, value) if hasattr(value, "provide_data") else {name: np.asarray(value)})
    return results


def epochs(name, iterator, count=3):
    descriptors = [(each[0], tuple(each[1])) for each in iterator.provide_data + iterator.provide_label]
    results = {f"{name}/descriptors": np.array(repr(descriptors))}
    for epoch in range(1 if name.startswith("once") else count):
        rows = [
            ([each.asnumpy() for each in batch.data], [each.asnumpy() for each in batch.label], batch.pad)
            for batch in iterator
        ]
        results[f"{name}/{epoch}/pads"] = np.array([pad for _, _, pad in rows])
        for part, kind in enumerate(["pixels" if "image" in name else "data", "label"]):
            for number, arrays in enumerate(zip(*(row[part] for row in rows), strict=True)):
                if not (epoch and kind == "pixels"):
                    results[f"{name}/{epoch}/{number} {kind}"] = np.stack(arrays)
        iterator.reset()
    return results


def array_iters(mx, folder):
    data, label = np.arange(14).reshape(7, 2), np.arange(7)
    for policy in "pad", "discard", "roll_over":
        yield f"arrays {policy}", mx.io.NDArrayIter(data, label, 3, last_batch_handle=policy)
        yield f"few {policy}", mx.io.NDArrayIter(data[:3], label[:3], 4, last_batch_handle=policy)
    yield "listed", mx.io.NDArrayIter([data + n for n in range(11)], [label], 4, data_name="x", label_name="y")
    yield "named", mx.io.NDArrayIter({"b": data, "a": mx.nd.array(label, dtype="int32")}, None, 7)
    described = mx.io.DataDesc("a", (1, 2), np.uint8, "NT")
    yield "descriptor", repr((described, tuple(described), described == mx.io.DataDesc("a", (1, 2))))
    yield "axes", [mx.io.DataDesc.get_batch_axis(layout) for layout in ("NCHW", "TNC", "CHW", None)]
    yield "descriptor list", repr(mx.io.DataDesc.get_list([("a", (1,)), ("b", (2,))], [("b", "int32"), ("a", "uint8")]))
    yield (
        "batch",
        str(mx.io.DataBatch([mx.nd.array(data)], [mx.nd.array(label)])) + str(mx.io.DataBatch([mx.nd.array(3)])),
    )


def wrappers(mx, folder):
    def inner():
        return mx.io.NDArrayIter(np.arange(14).reshape(7, 2), np.arange(7), 3)

    class TwoTasks(mx.io.DataIter):
        def __init__(self, source):
            super().__init__(source.batch_size)
            self.source, self.provide_data = source, source.provide_data
            self.provide_label = [(name, source.provide_label[0][1]) for name in ("first", "second")]

        def reset(self):
            self.source.reset()

        def next(self):
            batch = self.source.next()
            return mx.io.DataBatch(data=batch.data, label=batch.label * 2, pad=batch.pad, index=batch.index)

    yield "subclass", TwoTasks(inner())
    yield "longer", mx.io.ResizeIter(inner(), 5)
    yield "shorter", mx.io.ResizeIter(inner(), 2, reset_internal=False)
    data_names, label_names = [{"data": "a"}, {"data": "b"}], [{"softmax_label": "c"}, {"softmax_label": "d"}]
    yield "prefetching", mx.io.PrefetchingIter([inner(), inner()], data_names, label_names)


def file_iters(mx, folder):
    digits = {"image": f"{folder}/digits", "label": f"{folder}/digit-labels", "shuffle": False, "silent": True}
    yield "digits", mx.io.MNISTIter(batch_size=3, **digits)
    yield "flat digits", mx.io.MNISTIter(batch_size=1, flat=True, num_parts=4, part_index=1, **digits)
    records = {"path_imgrec": f"{folder}/images.rec", "data_shape": SHAPE, "batch_size": 4, "verbose": False}
    normalised = {"mean_r": 10, "mean_g": 20, "mean_b": 30, "std_r": 2, "std_g": 1.5, "scale": 0.9}
    for name, options in {
        "plain": {},
        "resized": {"resize": 22, "path_imgidx": f"{folder}/images.idx", "preprocess_threads": 1},
        "mirrored": {"mirror": True, **normalised},
        "padded": {"pad": 3, "fill_value": 7, "resize": 18},
        "grey": {"data_shape": (1, 16, 20)},
        "listed": {"path_imglist": f"{folder}/two.lst", "label_width": 2},
        **{f"method {code}": {"resize": 25, "inter_method": code} for code in (0, 2, 3, 4, 9)},
    }.items():
        yield f"once, image records {name}", mx.io.ImageRecordIter(**{**records, **options})
    yield "once, image records uint8", mx.io.ImageRecordUInt8Iter(**records)


def image_iters(mx, folder):
    sequential = {"path_imgrec": f"{folder}/images.rec"}
    indexed = {**sequential, "path_imgidx": f"{folder}/images.idx"}
    listed = {"path_imglist": f"{folder}/two.lst", "label_width": 2}
    for policy in "pad", "discard", "roll_over":
        yield f"images {policy}", mx.image.ImageIter(3, (3, 4, 6), last_batch_handle=policy, **sequential)
    for name, options in {
        "indexed": {"resize": 22, **indexed},
        "normalised": {"mean": True, "std": True, "inter_method": 1, **sequential},
        "from a list": {"path_root": str(folder), **listed},
        "relabelled": {**indexed, **listed},
        "from Python": {"imglist": [[n, f"{n}.img"] for n in (3, 1, 4)], "path_root": str(folder)},
        "own steps": {"aug_list": [lambda image: mx.image.imresize(image, 20, 16)], **sequential},
    }.items():
        yield f"once, images {name}", mx.image.ImageIter(4, SHAPE, **options)
    boxes = {"path_imgrec": f"{folder}/boxes.rec", "path_imgidx": f"{folder}/boxes.idx"}
    yield "images with boxes", mx.image.ImageDetIter(3, SHAPE, last_batch_handle="roll_over", **boxes)
    yield (
        "once, listed images with boxes",
        mx.image.ImageDetIter(4, SHAPE, path_imglist=f"{folder}/boxes.lst", path_root=str(folder), resize=30),
    )


def image_functions(mx, folder):
    with open(f"{folder}/0.img", "rb") as file, open(f"{folder}/turned.jpg", "rb") as turned:
        encoded, turned = file.read(), turned.read()
    image = mx.image.imdecode(encoded)
    cropped, window = mx.image.center_crop(image, (50, 20))
    yield "window", window
    for name, result in {
        "decoded": image,
        "bgr": mx.image.imdecode(encoded, to_rgb=False),
        "grey": mx.image.imdecode(encoded, flag=0),
        "turned": mx.image.imdecode(turned),
        "read": mx.image.imread(f"{folder}/2.img"),
        "read turned": mx.image.imread(f"{folder}/turned.jpg"),
        "resized": mx.image.imresize(image, 17, 9),
        "short": mx.image.resize_short(image, 19),
        "cropped": cropped,
        "normalised": mx.image.color_normalize(image.astype("float32"), mx.nd.array([1, 2, 3]), mx.nd.array([2, 4, 8])),
    }.items():
        yield f"{name} pixels", result.asnumpy()
    for step in mx.image.CreateAugmenter(SHAPE, resize=20, mean=np.array([1, 2, 3])):
        image = step(image)
    yield "augmented pixels", image.asnumpy()


def record_files(mx, folder):
    file = mx.recordio.MXIndexedRecordIO(f"{folder}/images.idx", f"{folder}/images.rec", "r")
    yield "keys", repr((file.keys, dict(file.idx)))
    header, image = mx.recordio.unpack_img(file.read_idx(2))
    yield "unpacked", image
    yield "headers", repr([header._asdict(), mx.recordio.unpack(file.read())[0]._asdict()])
    file.seek(6)
    yield "end", repr([len(file.read()), file.read()])
    file.close()
    for number, label in enumerate([3, np.float32(2.5), [5], np.array(4), [], [[1, 2], [3, 4]]]):
        packed = mx.recordio.pack(mx.recordio.IRHeader(9, label, 1, 2), b"xy")
        yield f"packed {number}", np.frombuffer(packed, np.uint8)
        yield f"label {number}", mx.recordio.unpack(packed)[0].label


def buckets(mx, folder):
    sentences = [list(range(start, start + length)) for length in (2, 3, 5, 5, 6, 6, 9) for start in (1, 20)]
    for layout, chosen in ("NT", [8, 3, 4]), ("TN", None):
        iterator = mx.rnn.BucketSentenceIter(sentences, 4 if chosen else 2, chosen, invalid_label=0, layout=layout)
        yield f"buckets {layout}", repr((iterator.default_bucket_key, iterator.provide_data, iterator.provide_label))
        rows = []
        for batch in iterator:
            data, label = (
                each[0].asnumpy().T if layout == "TN" else each[0].asnumpy() for each in (batch.data, batch.label)
            )
            rows += [
                (batch.bucket_key, batch.pad, repr(batch.provide_data), *pair)
                for pair in zip(data.tolist(), label.tolist(), strict=True)
            ]
        yield f"sentences {layout}", repr(sorted(rows))


PARTS = array_iters, wrappers, file_iters, image_iters, image_functions, record_files, buckets
