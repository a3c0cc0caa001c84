import gzip
import os
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import h5py
import numpy as np
import pytest

from aioiter import FormatError, mx
from aioiter.mx.image import ImageDetIter, ImageIter
from aioiter.mx.io import ImageRecordIter, MNISTIter, NDArrayIter, PrefetchingIter
from tests.golden import scenario
from tests.support.files import GOLDEN, content, idx_bytes, offsets_of, packed, write_records
from tests.support.running import on_both_loops, until_error

IMAGES = {"path_imgrec": GOLDEN / "images.rec", "data_shape": (3, 8, 10), "batch_size": 3}
BOXES = IMAGES | {"path_imgrec": GOLDEN / "boxes.rec"}


def labels(iterator):
    return [
        label for batch in iterator for label in batch.label[0].asnumpy().tolist()[: iterator.batch_size - batch.pad]
    ]


@pytest.fixture
def digits(tmp_path):
    (tmp_path / "images").write_bytes(gzip.compress(idx_bytes(np.zeros((10, 2, 3), np.uint8))))
    (tmp_path / "labels").write_bytes(idx_bytes(np.arange(10, dtype=np.uint8)))
    return {"image": tmp_path / "images", "label": tmp_path / "labels"}


def test_pack_img_round_trips_in_bgr():
    image = scenario.picture(0, 9, 7)
    payload = mx.recordio.pack_img((0, 1.0, 2, 0), image, img_fmt=".png")
    np.testing.assert_array_equal(mx.recordio.unpack_img(payload)[1], image)
    np.testing.assert_array_equal(mx.image.imdecode(mx.recordio.unpack(payload)[1]), image[..., ::-1])
    assert mx.recordio.unpack_img(packed(0, b"junk"))[1] is None


@pytest.mark.parametrize(
    "make",
    [
        lambda _: NDArrayIter(
            np.zeros((5, 7, 2)), np.zeros((5, 7)), 3, layout="TNC", dtype="float16", label_dtype="int32"
        ),
        lambda _: NDArrayIter(np.zeros((5, 7, 2)), np.zeros(7), 3, layout="TNC", label_dtype="int32"),
        lambda digits: MNISTIter(batch_size=3, layout="NHWC", dtype="uint8", label_dtype="int32", **digits),
        lambda digits: MNISTIter(batch_size=3, flat=True, layout="CN", label_dtype="int32", **digits),
        lambda _: ImageRecordIter(layout="NHWC", dtype="float16", label_dtype="int32", **IMAGES),
        lambda _: ImageIter(
            label_width=2, label_layout="CN", dtype="int32", data_dtype="uint8", layout="NHWC", **IMAGES
        ),
        lambda _: PrefetchingIter(ImageIter(dtype="int32", **IMAGES), [{"data": "a"}], [{"softmax_label": "b"}]),
        lambda _: mx.rnn.BucketSentenceIter([[1, 2]] * 3, 3, layout="TN", label_layout="NT", label_dtype="int32"),
    ],
)
def test_descriptors_are_true_to_the_batches(make, digits):
    iterator = make(digits)
    batch = iterator.next()
    assert batch.label[0].dtype == np.int32
    for described, array in zip(iterator.provide_data + iterator.provide_label, batch.data + batch.label, strict=True):
        assert (described.shape, described.dtype, len(described.layout)) == (array.shape, array.dtype, array.ndim)
        assert array.shape[described.get_batch_axis(described.layout)] == 3 and array.flags.c_contiguous


def test_arrays_and_the_default_cast():
    array = mx.nd.array([1, 2, 2])
    assert (array.dtype, type(array.asnumpy()), array[0].asscalar(), len(set(array))) == (np.float32, np.ndarray, 1, 2)
    with pytest.raises(ValueError, match="16777217"):
        NDArrayIter(np.array([2**24 + 1]))
    assert NDArrayIter(np.array([2**24 + 1]), dtype="float32").next().data[0] == 2**24
    with pytest.raises(ValueError, match="same number"):
        NDArrayIter(np.zeros(3), np.zeros(4))
    with pytest.raises(TypeError):
        NDArrayIter((np.zeros(3),))


def test_global_seeds_make_runs_repeatable():
    def run(seed):
        np.random.seed(seed)
        random.seed(seed)
        noisy = {"shuffle": True, "rand_crop": True, "rand_mirror": True, "brightness": 0.2, "pca_noise": 0.1}
        own = [lambda image: mx.image.imresize(image, 10, 8).astype(np.float32) * random.random()]
        iterators = [
            NDArrayIter(np.arange(20), None, 4, shuffle=True),
            ImageIter(rand_resize=True, inter_method=10, **noisy, **IMAGES),
            ImageIter(aug_list=own, **IMAGES),
            ImageDetIter(**noisy, **BOXES),
            mx.rnn.BucketSentenceIter([[n] * (n % 3 + 1) for n in range(30)], 2),
        ]
        return [[batch.data[0].tolist() for batch in iterator] for iterator in iterators]

    assert run(1) == run(1) and all(one != other for one, other in zip(run(1), run(2), strict=True))


def test_parts_lose_no_sample_and_epochs_are_complete(digits):
    for make, count in (
        (lambda **part: MNISTIter(batch_size=1, **digits, **part), 10),
        (lambda **part: ImageRecordIter(**IMAGES, **part), 7),
        (lambda **part: ImageIter(**IMAGES, **part), 7),
    ):
        parts = [make(num_parts=4, part_index=index, shuffle=True) for index in range(4)]
        for _ in range(2):
            assert sorted(label for part in parts for label in labels(part)) == list(range(count))
            for part in parts:
                part.reset()
    first = labels(iterator := MNISTIter(batch_size=3, **digits))
    iterator.reset()
    assert labels(iterator) == first != list(range(9))


@pytest.mark.parametrize(
    "make",
    [
        lambda: NDArrayIter(np.arange(7), np.arange(7), 3, last_batch_handle="roll_over"),
        lambda: ImageIter(last_batch="roll_over", **IMAGES),
    ],
)
def test_resets_keep_or_drop_the_carry(make):
    iterator = make()
    assert len(list(iterator)) == 2 and not iterator.iter_next()
    iterator.reset()
    iterator.reset()
    assert iterator.iter_next() and iterator.getlabel()[0].tolist() == [6, 0, 1]
    list(iterator)
    iterator.hard_reset()
    assert iterator.next().label[0].tolist() == [0, 1, 2]


def test_an_unknown_keyword_is_a_warning_where_mxnet_ignored_it(digits):
    for make in partial(ImageRecordIter, **IMAGES), partial(MNISTIter, batch_size=7, **digits):
        with pytest.warns(UserWarning, match="ignores typo, as") as caught:
            assert len(labels(make(typo="any text", prefetch_buffer=2, ctx="cpu", round_batch=False))) == 7
        assert caught[0].filename == __file__
    for kind in ImageIter, ImageDetIter:
        with pytest.raises(TypeError, match="typo"):
            kind(typo=1, **BOXES)


def test_an_mxnet_error_is_still_of_its_own_kind_and_can_be_pickled(tmp_path):
    (empty := tmp_path / "empty.rec").touch()
    for kind, call in (
        (FileNotFoundError, lambda: mx.recordio.MXRecordIO(tmp_path / "absent.rec", "r")),
        (FormatError, ImageRecordIter(**IMAGES | {"path_imgrec": empty}).next),
        (ValueError, lambda: ImageRecordIter(inter_method=77, **IMAGES)),
    ):
        with pytest.raises(kind) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(copy, mx.base.MXNetError) and isinstance(copy, kind) and str(copy) == str(caught.value)


def test_a_mean_image_is_written_once_and_checked(tmp_path):
    mean = tmp_path / "mean.bin"
    assert abs(ImageRecordIter(mean_img=mean, **IMAGES | {"batch_size": 7}).getdata().mean(axis=0)).max() < 1e-3
    with pytest.raises(FormatError, match=r"mean\.bin.*shape \(3, 8, 10\)"):
        ImageRecordIter(mean_img=mean, **IMAGES | {"data_shape": (3, 8, 8)})
    os.truncate(mean, 100)
    with pytest.raises(FormatError, match="cut off"):
        ImageRecordIter(mean_img=mean, **IMAGES)


def test_h5py_is_read_a_batch_at_a_time(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("data", data=np.arange(200, dtype="u1").repeat(50_000).reshape(200, -1))
        tracemalloc.start()
        try:
            for batch in NDArrayIter(data, np.arange(200), 3, shuffle=True):
                assert batch.data[0][:, -1].tolist() == batch.label[0].tolist()
            assert tracemalloc.get_traced_memory()[1] < 3_000_000
        finally:
            tracemalloc.stop()


def test_where_both_have_a_meaning_arrays_keep_numpys():
    cube, vector = mx.nd.zeros((2, 3, 4)), mx.nd.array([1, 2, 3])
    assert (cube.flatten().shape, cube.reshape((2, -2)).shape, cube.take([0, 1]).shape) == ((24,), (2, 12), (2,))
    assert vector[vector > 2].tolist() == [3] and ((vector > 1) + (vector > 2)).tolist() == [False, True, True]
    assert mx.nd.array([2.5]).round() == 2 and (vector.astype("uint8") / 255).dtype == np.float64
    vector[0], vector[2] = vector[2], vector[0]
    assert vector.tolist() == [3, 2, 1] and vector.sort() is None and vector[0].shape == ()


def test_words_that_the_vocabulary_lacks():
    assert mx.rnn.encode_sentences(["axby"], {"a": 0, "b": 1}, unknown_token="?")[0] == [[0, 2, 1, 2]]
    with pytest.raises(AssertionError, match="no 'x'"):
        mx.rnn.encode_sentences(["ax"], {"a": 0})


def test_random_augmentation_of_records_follows_its_seeds():
    def first(**options):
        bounds = {"min_random_area": 0.2, "min_aspect_ratio": 0.75, "max_aspect_ratio": 1.33}
        return (
            ImageRecordIter(random_resized_crop=True, rand_mirror=True, contrast=0.2, **bounds, **IMAGES, **options)
            .next()
            .data[0]
            .tolist()
        )

    assert first() == first() != first(seed=1) and first(seed_aug=1) == first(seed_aug=1) != first(seed_aug=2)


def test_detection_boxes_follow_random_crops(tmp_path):
    image = np.zeros((60, 80, 3), np.uint8)
    image[12:36, 16:40] = 255
    content = mx.recordio.unpack(mx.recordio.pack_img((0, 0, 0, 0), image, img_fmt=".png"))[1]
    write_records(path := tmp_path / "a.rec", [([2, 5, 1, 0.2, 0.2, 0.5, 0.6], content)] * 30)
    random.seed(0)
    iterator = ImageDetIter(30, (3, 40, 40), path, rand_crop=0.8, rand_mirror=True, inter_method=1)
    batch = iterator.sync_label_shape(ImageDetIter(**BOXES)) and iterator.next()
    assert batch.label[0].shape == (30, 3, 5) and len(np.unique(batch.label[0][:, 0, 1])) > 10
    for pixels, objects in zip(batch.data[0].asnumpy(), batch.label[0].asnumpy(), strict=True):
        rows, columns = np.nonzero(pixels[0] > 127)
        np.testing.assert_allclose(
            objects[0, 1:] * 40, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1
        )


@pytest.mark.parametrize("make", [ImageIter, ImageRecordIter, lambda **options: PrefetchingIter(ImageIter(**options))])
def test_a_bad_image_is_named_and_nothing_hangs(tmp_path, make):
    path = tmp_path / "a.rec"
    path.write_bytes((GOLDEN / "images.rec").read_bytes().replace(b"\x89PNG", b"junk"))
    iterator = make(**IMAGES | {"path_imgrec": path, "batch_size": 2})
    for expected in 1, 0:
        batches, error = until_error(iterator, FormatError)
        assert (len(batches), error.path, error.key) == (expected, str(path), 2)


@on_both_loops
async def test_async_for_with_timeouts():
    for iterator in ImageIter(**IMAGES), ImageRecordIter(**IMAGES), PrefetchingIter(ImageIter(**IMAGES)):
        seen = []
        while len(seen) < 9:
            with anyio.move_on_after(0.0005):
                async for batch in iterator:
                    seen += batch.label[0].tolist()
        assert seen == [0, 1, 2, 3, 4, 5, 6, 0, 1] and await anext(iterator, None) is None


def test_read_idx_from_threads_after_the_end_and_pickled(rec):
    with mx.recordio.MXIndexedRecordIO(rec.with_suffix(".idx"), rec, "r") as file, ThreadPoolExecutor(4) as pool:
        assert len(list(iter(file.read, None))) == 100
        for reader in file, pickle.loads(pickle.dumps(file)):
            assert (
                list(pool.map(reader.read_idx, list(np.arange(100)) * 5))
                == [packed(at, content(at), at) for at in range(100)] * 5
            )
        for key in 100, "a", 0.5:
            with pytest.raises(KeyError):
                file.read_idx(key)
    os.truncate(rec, offsets_of(rec)[3] + 20)
    assert len(until_error(iter(mx.recordio.MXRecordIO(rec, "r").read, None), FormatError)[0]) == 3


def test_a_large_index_needs_no_object_for_each_record(tmp_path, rec):
    (index := tmp_path / "large.idx").write_text("".join(f"{key}\t0\n" for key in range(500_000)))
    tracemalloc.start()
    try:
        assert mx.recordio.MXIndexedRecordIO(index, rec, "r").read_idx(499_999) == packed(0, content(0))
        assert tracemalloc.get_traced_memory()[1] < 40 * 500_000
    finally:
        tracemalloc.stop()


def test_a_writer_is_never_emptied_and_keys_may_be_text(tmp_path):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    writer = mx.recordio.MXIndexedRecordIO(*paths, "w", key_type=str)
    writer.write_idx("a b", b"1")
    writer.reset()
    with pytest.raises(TypeError):
        pickle.dumps(writer)
    writer.close()
    writer.open()
    writer.write_idx("c", b"2")
    writer.close()
    reader = mx.recordio.MXIndexedRecordIO(*paths, "r", key_type=str)
    assert {key: reader.read_idx(key) for key in reader.keys} == {"a b": b"1", "c": b"2"}
