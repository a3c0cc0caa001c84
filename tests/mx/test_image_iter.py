import random
import threading

import numpy as np
import pytest
from PIL import Image

from aioiter import mx
from aioiter.mx import _image_iter, _pixels
from aioiter.mx.image import ImageDetIter, ImageIter
from tests.support.files import GOLDEN, write_records
from tests.support.pictures import encoded, jpeg, picture

IMAGES = {"path_imgrec": GOLDEN / "images.rec", "path_imgidx": GOLDEN / "images.idx", "data_shape": (3, 8, 10)}
BOXES = {"path_imgrec": GOLDEN / "boxes.rec", "data_shape": (3, 8, 10)}
NOISY = {"rand_crop": 1, "rand_mirror": True, "hue": 0.2, "rand_gray": 0.3, "pca_noise": 0.1, "shuffle": True}


@pytest.mark.parametrize(("kind", "source"), [(ImageIter, IMAGES), (ImageDetIter, BOXES)])
def test_built_in_augmenters_share_the_cores_and_give_the_same_pixels_on_any_number(monkeypatch, kind, source):
    def first_batch(cores):
        def decode_together(content):
            if threading.get_ident() not in met:
                met.add(threading.get_ident())
                all_there.wait(30)
            return decode(content)

        met, all_there = set(), threading.Barrier(cores)
        monkeypatch.setattr(_pixels, "imdecode", decode_together)
        monkeypatch.setattr(_image_iter, "usable_cores", lambda: cores)
        random.seed(1)
        return kind(7, **source, **NOISY).next().data[0].tolist()

    decode = _pixels.imdecode
    assert first_batch(1) == first_batch(2)


@pytest.mark.parametrize("wrap", [lambda step: step, lambda step: mx.image.SequentialAug([step])])
def test_a_users_augmenter_runs_in_order_on_the_callers_thread(wrap):
    class Noting(mx.image.Augmenter):
        def __call__(self, src):
            calls.append((src.shape[0], threading.get_ident()))
            return mx.image.imresize(src, 10, 8)

    calls = []
    ImageIter(3, aug_list=[wrap(Noting())], **IMAGES).next()
    assert calls == [(height, threading.get_ident()) for height in (30, 48, 24)]


@pytest.mark.parametrize("looks_at_seq", [False, True])
def test_epochs_differ_for_a_program_that_takes_the_samples_itself(looks_at_seq):
    random.seed(0)
    iterator, orders = ImageIter(2, shuffle=True, **IMAGES), []
    for _ in range(3):
        seq = list(iterator.seq) if looks_at_seq else None
        orders.append([int(iterator.next_sample()[0]) for _ in range(7)])
        assert seq in (None, orders[-1]) and sorted(orders[-1]) == list(range(7))
        with pytest.raises(StopIteration):
            iterator.next_sample()
        iterator.reset()
    assert orders[0] != orders[1] != orders[2]


def test_a_failed_batch_comes_again_whole():
    class Flaky(ImageIter):
        failures = 2

        def augmentation_transform(self, data):
            if self.cur == 5 and self.failures:
                self.failures -= 1
                raise KeyboardInterrupt
            return super().augmentation_transform(data)

    iterator = Flaky(3, **IMAGES)
    iterator.next()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            iterator.next()
    assert [batch.label[0].tolist() for batch in iterator] == [[3, 4, 5], [6, 0, 1]]


def test_a_reset_that_needs_the_subclasss_own_attributes():
    class Counting(ImageIter):
        def __init__(self):
            super().__init__(7, **IMAGES)
            self.resets = 0

        def reset(self):
            self.resets += 1
            super().reset()

    assert len(list(iterator := Counting())) == 1 and iterator.resets == 0


def test_a_changed_list_and_a_key_that_does_not_exist(tmp_path):
    iterator = ImageIter(2, (3, 4, 4), imglist=[[1, "absent.jpg"], [2, "turned.jpg"]], path_root=GOLDEN)
    iterator.imglist["1"] = mx.nd.array([5]), "turned.jpg"
    assert iterator.next().label[0].tolist() == [5, 2]
    iterator = ImageIter(2, **IMAGES)
    iterator.seq[1] = 99
    with pytest.raises(KeyError, match=r"images\.idx has no key 99"):
        iterator.next()


def test_draw_next_outlines_the_boxes():
    images = list(ImageDetIter(2, mean=True, **BOXES | {"data_shape": (3, 40, 40)}).draw_next((1, 2, 3), 1, True))
    assert len(images) == 7 and np.all(images[0][8, :20] == (3, 2, 1)) and not np.all(images[0][9, 1:19] == (3, 2, 1))


def test_a_tiff_that_is_not_upright_is_refused():
    (exif := Image.Exif())[0x0112] = 6
    assert mx.image.imdecode(encoded(picture(4, 6), "TIFF")).shape == (4, 6, 3)
    with pytest.raises(mx.MXNetError, match="not stored upright"):
        mx.image.imdecode(encoded(picture(4, 6), "TIFF", exif=exif))


def test_an_image_with_no_box_is_kept(tmp_path):
    write_records(path := tmp_path / "a.rec", [([2, 5], jpeg(9, 9)), ([2, 5, 7, 0, 0, 1, 1], jpeg(9, 9))])
    source = {"path_imgrec": path, "data_shape": (3, 4, 6), "batch_size": 2}
    assert ImageDetIter(rand_crop=1, rand_pad=1, **source).next().label[0][:, 0, 0].tolist() == [-1, 7]
    batch = mx.io.ImageDetRecordIter(rand_crop_prob=1, layout="NHWC", dtype="float16", **source).next()
    assert batch.label[0][0].tolist() == [3, 4, 6, 2, 2, 5, *[-1] * 5] and batch.label[0][1, 6] == 7
    assert (batch.data[0].shape, batch.data[0].dtype) == ((2, 4, 6, 3), np.float16)


def test_lists_of_limits_make_a_choice_of_crops():
    crops = mx.image.CreateMultiRandCropAugmenter([0.1, 0.5], area_range=[(0.1, 1), (0.3, 0.9)]).aug_list
    assert [(each.min_object_covered, each.area_range) for each in crops] == [(0.1, [0.1, 1]), (0.5, [0.3, 0.9])]
    with pytest.raises(ValueError, match="equally long"):
        mx.image.CreateMultiRandCropAugmenter([0.1, 0.5], max_attempts=[1, 2, 3])


def test_random_rotate_turns_each_image_by_its_own_angle():
    images = mx.nd.array([picture(9, 9).transpose(2, 0, 1)] * 2)
    np.testing.assert_allclose(mx.image.random_rotate(images, (90, 90)), np.rot90(images, axes=(2, 3)), atol=0.01)
    assert not np.array_equal(*mx.image.random_rotate(images, (-90, 90)))
