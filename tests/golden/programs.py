"""What programs do beyond plain loops, under real MXNet and under aioiter.mx: subclass, assign, compute and catch."""

import os
import shutil
import struct

import cv2
import numpy as np

from tests.golden.scenario import SHAPE, picture


def labels_of(iterator):
    return [batch.label[0].asnumpy() for batch in iterator]


def subclasses(mx, folder):
    records = {"path_imgrec": f"{folder}/images.rec", "path_imgidx": f"{folder}/images.idx"}
    listed = {"path_imglist": f"{folder}/two.lst", "label_width": 2, "path_root": str(folder)}

    class Hooked(mx.image.ImageIter):
        def next_sample(self):
            label, content = super().next_sample()
            return label + 100 * self.cur, content

        def imdecode(self, s):
            return mx.image.imdecode(s, to_rgb=False)

        def check_valid_image(self, data):
            if data.shape[0] == 12:
                raise RuntimeError("too low")

        def augmentation_transform(self, data):
            return super().augmentation_transform(data) / 2

        def postprocess_data(self, datum):
            return mx.nd.flip(super().postprocess_data(datum), axis=1)

    class Renamed(mx.image.ImageIter):
        def read_image(self, fname):
            return super().read_image(fname.replace("1", "2"))

    class Shifted(mx.image.ImageDetIter):
        def augmentation_transform(self, data, label):
            data, label = super().augmentation_transform(data, label)
            return data, label + np.array([7, 0, 0, 0, 0], "f4")

    class Doubled(mx.io.NDArrayIter):
        def getdata(self):
            return [each * 2 for each in super().getdata()]

    class Backwards(mx.image.ImageIter):
        def reset(self):
            super().reset()
            self.seq = self.seq[::-1]

    class Faces(mx.image.ImageIter):
        """It builds its batches itself, from the attributes."""

        def next(self):
            data, label = mx.nd.empty((self.batch_size, *self.data_shape)), mx.nd.empty(self.provide_label[0][1])
            if self.cur + self.batch_size > len(self.seq):
                raise StopIteration
            for row in range(self.batch_size):
                header, content = mx.recordio.unpack(self.imgrec.read_idx(self.seq[self.cur]))
                self.cur += 1
                data[row][:] = self.postprocess_data(self.augmentation_transform(self.imdecode(content)))
                label[row][:] = header.label
            return mx.io.DataBatch([data], [label], 0)

    yield "once, hooked images", Hooked(3, SHAPE, **records)
    yield "once, renamed images", Renamed(7, SHAPE, **listed)
    yield "once, shifted images", Shifted(7, SHAPE, path_imgrec=f"{folder}/boxes.rec")
    yield "doubled", Doubled(np.arange(14).reshape(7, 2), np.arange(7), 3)
    yield "images backwards", Backwards(7, (3, 4, 6), **records)
    yield "images built by hand", Faces(3, (3, 4, 6), **records)


def attributes(mx, folder):
    images = mx.image.ImageIter(2, SHAPE, path_imgrec=f"{folder}/images.rec", path_imgidx=f"{folder}/images.idx")
    images.next()
    yield "image attributes", repr((images.seq, images.cur, images.num_image, images.imgidx, images.imglist))
    images.cur = 5
    yield "after a jump", labels_of(images)
    images.seq, images.num_image = [6, 6, 0, 3, 1], 4
    images.reset()
    yield "of a new seq", labels_of(images)
    images.provide_label = [("softmax_label", (2, 3))]
    images.reset()
    yield "of a new shape", labels_of(images)
    listed = mx.image.ImageIter(2, SHAPE, imglist=[[n, f"{n}.img"] for n in (3, 1)], path_root=str(folder))
    entries = {key: (label.asnumpy().tolist(), name) for key, (label, name) in listed.imglist.items()}
    yield "list attributes", repr((listed.seq, entries, listed.imgrec))
    yield "no index", repr(mx.image.ImageIter(2, SHAPE, path_imgrec=f"{folder}/images.rec").seq)

    source = np.arange(6, dtype="f4")
    arrays = mx.io.NDArrayIter(source, source, 2)
    source[:] = -1
    yield "copied", arrays.next().data[0].asnumpy()
    yield "array attributes", repr((arrays.cursor, arrays.idx.tolist(), arrays.num_data, arrays.num_source))
    arrays.cursor += 2
    yield "after the cursor", labels_of(arrays)
    arrays.data = [("data", mx.nd.array(np.arange(6) * 5))]
    arrays.reset()
    yield "of new data", arrays.next().data[0].asnumpy()
    arrays = mx.io.NDArrayIter(np.arange(60), np.arange(60), 60)
    arrays.shuffle = True
    arrays.reset()
    order = arrays.next().label[0].asnumpy()
    yield (
        "shuffled later",
        [(order == arrays.idx).all(), (order == arrays.data[0][1].asnumpy()).all(), (order == np.arange(60)).all()],
    )


def native_iters(mx, folder):
    records = {"path_imgrec": f"{folder}/images.rec", "data_shape": SHAPE, "batch_size": 4, "verbose": False}
    iterator = mx.io.ImageRecordIter(**records)
    yield "getters", repr((iterator.getdata().shape, iterator.getlabel().asnumpy().tolist(), iterator.getpad()))
    yield "after the getters", labels_of(iterator)
    spelt = {"shuffle": "False", "mirror": "false", "rand_crop": "0", "batch_size": "4", "data_shape": "(3, 16, 20)"}
    yield "once, image records spelt", mx.io.ImageRecordIter(**{**records, **spelt})
    os.mkdir(f"{folder}/shards")
    for name in "a.rec", "b.rec":
        shutil.copy(records["path_imgrec"], f"{folder}/shards/{name}")
    yield "of a folder", labels_of(mx.io.ImageRecordIter(**{**records, "path_imgrec": f"{folder}/shards"}))
    with open(f"{folder}/spaced.lst", "w") as file:
        file.writelines(f"{n} {n + 3} {n * 2} 9 a b.jpg\n" for n in range(7))
    yield "of a spaced list", labels_of(mx.io.ImageRecordIter(path_imglist=file.name, label_width=2, **records))

    np.savetxt(f"{folder}/data.csv", np.arange(42).reshape(7, 6) * 1.25 - 9, "%g", ",")
    np.savetxt(f"{folder}/pairs.csv", np.arange(14).reshape(7, 2) + 2**30, "%d", ",", newline="\r\n\r\n")
    np.savetxt(f"{folder}/single.csv", np.arange(7), "%d")
    table, pairs, single = (f"{folder}/{name}.csv" for name in ("data", "pairs", "single"))
    yield "once, table", mx.io.CSVIter(data_csv=table, data_shape=(2, 3), batch_size=3)
    yield "labelled table", mx.io.CSVIter(data_csv=table, data_shape=(6,), label_csv=single, batch_size=7)
    for dtype in "float32", "int32", "int64":
        options = {"label_csv": pairs, "label_shape": (2,), "dtype": dtype}
        yield f"once, table of {dtype}", mx.io.CSVIter(data_csv=single, data_shape=(1,), batch_size=4, **options)


def orientation(mx, folder):
    tiff = b"II*\0\x08\0\0\0\x01\0" + struct.pack("<HHIHH", 0x112, 3, 1, 6, 0) + bytes(4)
    segment = b"\xff\xe1" + struct.pack(">H", len(tiff) + 8) + b"Exif\0\0" + tiff
    jpeg = cv2.imencode(".jpg", picture(1, 18, 26))[1].tobytes()
    file = mx.recordio.MXRecordIO(f"{folder}/turned.rec", "w")
    for name, start in ("camera", jpeg[:2]), ("edited", jpeg[:20]):
        file.write(record := mx.recordio.pack((0, [2, 5, 0, 0, 0, 1, 1], 0, 0), start + segment + jpeg[20:]))
        yield f"{name} photo pixels", mx.image.imdecode(start + segment + jpeg[20:]).asnumpy()
        yield f"{name} photo unpacked", [mx.recordio.unpack_img(record, flag)[1].shape for flag in (-1, 1)]
    file.close()
    turned = {"path_imgrec": f"{folder}/turned.rec", "data_shape": (3, 16, 16), "batch_size": 2}
    yield "once, turned images", mx.image.ImageIter(label_width=7, **turned)
    yield "once, turned image records", mx.io.ImageRecordIter(label_width=7, verbose=False, **turned)
    yield "once, turned image records with boxes", mx.io.ImageDetRecordIter(verbose=False, **turned)


def array_functions(mx, folder):
    nd = mx.ndarray
    cube, labels, filled = nd.array(np.arange(24).reshape(2, 3, 4)), nd.zeros(3, ctx=mx.cpu()), nd.ones((4, 3, 2))
    labels[1][:] = 5
    nd.transpose(cube, out=filled)
    for name, result in {
        "assigned": labels,
        "filled": filled,
        "full": nd.full((2, 1), 7, dtype="uint8"),
        "transposed": nd.transpose(cube, axes=(2, 0, 1)),
        "transposed itself": cube.transpose(axes=(1, 0, 2)),
        "flipped": nd.flip(cube, axis=2),
        "joined": nd.concat(cube, cube),
        "joined first": nd.concat(cube, cube, dim=0),
        "stacked": nd.stack(cube, cube, axis=1),
        "expanded": nd.expand_dims(cube, axis=1).expand_dims(0),
        "total": nd.sum(cube),
        "sums": nd.sum(cube, axis=2, keepdims=True),
        "other sums": nd.sum(cube, axis=(1,), exclude=True),
        "moved": cube.as_in_context(mx.cpu(0)).copyto(mx.cpu()),
        "drawn": nd.random.uniform(3, 3, (2, 2)),
        **{f"reshaped {codes}": cube.reshape(*codes) for codes in [(0, -1), (-3, 0), (0, -4, 1, -1, 0), (0, 0, -2)]},
    }.items():
        yield f"nd {name}", result.asnumpy()
    nd.waitall()
    yield "contexts", repr((mx.gpu(1), mx.Context("cpu_pinned"), mx.cpu() == cube.context, mx.gpu().device_typeid))
    yield "modules", [mx.img.image.imdecode is mx.image.imdecode, mx.nd is mx.ndarray, str in mx.base.string_types]
    sentences, vocabulary = mx.rnn.encode_sentences([list("abca"), list("db")], invalid_label=2, start_label=1)
    yield "encoded", repr((sentences, vocabulary, mx.rnn.encode_sentences([list("da")], vocabulary)[0]))


def errors(mx, folder):
    def records(name="images.rec", **options):
        options = {"path_imgrec": f"{folder}/{name}", "data_shape": SHAPE, "batch_size": 4, "verbose": False, **options}
        return list(mx.io.ImageRecordIter(**options))

    def read_cut():
        file = mx.recordio.MXRecordIO(f"{folder}/cut.rec", "r")
        return list(iter(file.read, None))

    with open(f"{folder}/images.rec", "rb") as whole, open(f"{folder}/cut.rec", "wb") as cut:
        cut.write(whole.read(1000))
    open(f"{folder}/empty.rec", "w").close()
    with open(f"{folder}/heading.csv", "w") as file:
        file.write("a,b\n1,2\n")
    image, boxes = mx.image.imread(f"{folder}/0.img"), f"{folder}/boxes.rec"
    for name, call in {
        "missing records": lambda: mx.recordio.MXRecordIO(f"{folder}/absent.rec", "r"),
        "missing index": lambda: mx.recordio.MXIndexedRecordIO(f"{folder}/absent.idx", f"{folder}/images.rec", "r"),
        "missing folder": lambda: mx.recordio.MXRecordIO(f"{folder}/absent/a.rec", "w"),
        "cut records": read_cut,
        "missing image": lambda: mx.image.imread(f"{folder}/absent.jpg"),
        "no image": lambda: mx.image.imdecode(b"this is no image"),
        "no bytes": lambda: mx.image.imdecode(b""),
        "outside": lambda: mx.image.fixed_crop(image, 100, 100, 4, 4, (2, 2)).asnumpy(),
        "no records": lambda: records("absent.rec"),
        "empty records": lambda: records("empty.rec"),
        "label width": lambda: records(label_width=3),
        "word": lambda: records(shuffle="no"),
        "large crop": lambda: records(min_crop_size=20, max_crop_size=20),
        "small pad": lambda: mx.io.ImageDetRecordIter(
            path_imgrec=boxes, data_shape=SHAPE, batch_size=1, label_pad_width=3
        ),
        "no images": lambda: list(mx.image.ImageIter(1, SHAPE, path_imgrec=f"{folder}/absent.rec")),
        "no digits": lambda: list(mx.io.MNISTIter(image=f"{folder}/absent", label=f"{folder}/absent")),
        "narrow table": lambda: list(mx.io.CSVIter(data_csv=f"{folder}/data.csv", data_shape=(5,), batch_size=1)),
        "heading": lambda: list(mx.io.CSVIter(data_csv=f"{folder}/heading.csv", data_shape=(2,), batch_size=1)),
        "unequal arrays": lambda: mx.nd.concat(mx.nd.zeros((1, 2)), mx.nd.zeros((2, 2))),
    }.items():
        try:
            call()
            outcome = "no error"
        except Exception as error:
            outcome = "MXNetError" if isinstance(error, mx.base.MXNetError) else type(error).__name__
        yield f"error, {name}", outcome


PARTS = subclasses, attributes, native_iters, orientation, array_functions, errors
