import gc
import pickle
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from aioiter import ArrayReader, Batcher, FormatError, RecordReader, Sample
from aioiter._formats.image_header import image_header
from aioiter.image import DecodeImage
from tests.support.files import write_records
from tests.support.pictures import encoded, jpeg, opencv_rgb, picture
from tests.support.running import real_labels, script, until_error

PICTURE = picture(45, 67)
RAW = {"layout": "NHWC", "dtype": "uint8"}


def pixels(data, seed=0, **options):
    return DecodeImage(**RAW | options)(Sample(data), np.random.default_rng(seed)).data


def by_opencv(suffix, image, *settings):
    return cv2.imencode(suffix, image, settings)[1].tobytes()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PICTURE, exif=exif)


KINDS = {
    "jpeg": encoded(PICTURE),
    "4:4:4": encoded(PICTURE, subsampling=0),
    "4:4:0": by_opencv(".jpg", PICTURE, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
    "4:1:1": by_opencv(".jpg", PICTURE, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
    "restarts": by_opencv(".jpg", PICTURE, cv2.IMWRITE_JPEG_RST_INTERVAL, 2),
    "progressive": encoded(PICTURE, progressive=True),
    "grey": encoded(PICTURE, mode="L"),
    "cmyk": encoded(PICTURE, mode="CMYK"),
    "turned": turned(),
    "stray bytes": encoded(PICTURE).replace(b"\xff\xdb", b"\1\2\xff\xdb", 1),
    "trailer": encoded(PICTURE) + b"trailer",
    "alpha": encoded(PICTURE, "PNG", "RGBA"),
    "palette": encoded(PICTURE, "PNG", "P"),
    "16-bit": by_opencv(".png", PICTURE.astype(np.uint16) * 257),
    "lossless webp": encoded(PICTURE, "WEBP", lossless=True),
    "alpha webp": encoded(np.dstack([PICTURE, PICTURE[..., 0]]), "WEBP"),
    **{form: encoded(PICTURE, form) for form in ("WEBP", "BMP", "TIFF", "PPM", "JPEG2000")},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_decodes_as_opencv_does(kind):
    data = KINDS[kind]
    assert image_header(data)[1:3] == (45, 67)
    np.testing.assert_array_equal(pixels(data, bits=8), opencv_rgb(data), strict=True)
    np.testing.assert_array_equal(
        pixels(data, channels=1, bits=8)[..., 0], opencv_rgb(data, cv2.IMREAD_GRAYSCALE)[:, ::-1]
    )
    top, left = ((side - 10) // 2 for side in opencv_rgb(data).shape[:2])
    np.testing.assert_array_equal(pixels(data, size=10, bits=8), opencv_rgb(data)[top : top + 10, left : left + 10])


def test_exif_can_be_ignored_and_an_end_marker_missing():
    assert (pixels(KINDS["turned"]).shape, pixels(KINDS["turned"], exif=False).shape) == ((67, 45, 3), (45, 67, 3))
    np.testing.assert_array_equal(pixels(KINDS["jpeg"][:-2]), pixels(KINDS["jpeg"]))


@pytest.mark.parametrize(
    ("layout", "dtype"), [("NCHW", "float32"), ("NHWC", "float32"), ("NCHW", "float16"), ("NHWC", "float16")]
)
@pytest.mark.parametrize(("interpolation", "code"), [("linear", 1), ("cubic", 2), ("area", 3), ("lanczos", 4)])
def test_against_a_plain_opencv_pipeline(layout, dtype, interpolation, code):
    images, mean, std = [jpeg(300, 200, seed) for seed in range(3)], (120, 110, 100), (50, 60, 70)
    decode = DecodeImage(
        (32, 40),
        resize=64,
        mirror="always",
        mean=mean,
        std=std,
        layout=layout,
        dtype=dtype,
        interpolation=interpolation,
    )
    batcher = Batcher(ArrayReader(images), 3, transform=decode)
    expected = np.array(
        [(cv2.resize(opencv_rgb(each), (64, 96), interpolation=code)[32:64, 51:11:-1] - mean) / std for each in images]
    )
    got, (described,) = next(batcher).data[0], batcher.provide_data
    np.testing.assert_allclose(
        got, expected if layout == "NHWC" else expected.transpose(0, 3, 1, 2), atol=2e-3 if dtype == "float16" else 1e-5
    )
    assert (described.shape, described.dtype, described.layout) == (got.shape, got.dtype, layout) and got.dtype == dtype


@given(
    st.integers(0, 1000),
    st.sampled_from(["random", "random_resized"]),
    st.sampled_from([None, 37, 150]),
    st.sampled_from([0, 3]),
    st.sampled_from([0, 2]),
)
def test_skipping_rows_changes_no_pixel(seed, crop, resize, padding, subsampling):
    data = jpeg(120, 90, subsampling=subsampling)
    options = {
        "size": (20, 24),
        "crop": crop,
        "resize": resize,
        "padding": padding,
        "interpolation": "random",
        "mirror": True,
    }
    pixels(jpeg(120, 90, 1), **options)  # leaves other pixels in the scratch memory
    np.testing.assert_array_equal(
        pixels(data, seed, **options), pixels(encoded(opencv_rgb(data), "BMP"), seed, **options)
    )


def test_stretch_padding_and_enlarging():
    data = KINDS["BMP"]
    np.testing.assert_array_equal(pixels(data, size=(20, 90), crop="stretch"), cv2.resize(PICTURE, (90, 20)))
    np.testing.assert_array_equal(
        pixels(data, padding=2, fill=9), np.pad(PICTURE, [(2, 2), (2, 2), (0, 0)], constant_values=9)
    )
    np.testing.assert_array_equal(pixels(data, size=(90, 100)), cv2.resize(PICTURE, (134, 90))[:, 17:117])


@pytest.mark.parametrize(
    "options", [{"resize": 40}, {"size": 30, "crop": "stretch"}, {"size": 30, "crop": "random_resized"}]
)
def test_reduced_decoding_is_close_and_off_by_default(options):
    data = encoded(cv2.resize(picture(9, 12), (403, 301), interpolation=cv2.INTER_CUBIC), quality=95)
    assert 0 < np.abs(pixels(data, **options).astype(int) - pixels(data, reduced_decoding=True, **options)).mean() < 4


def test_pixels_depend_on_no_worker_count_and_equal_the_single_sample_path():
    reader = ArrayReader([jpeg(40 + seed, 50, seed) for seed in range(40)])
    decode = DecodeImage(
        24, crop="random_resized", mirror=True, brightness=0.3, contrast=0.3, saturation=0.3, lighting=0.1
    )

    def epochs(transform, **options):
        batcher = Batcher(reader, 20, transform=transform, **options)
        return np.array([batch.data[0] for _ in range(2) for batch in batcher])

    reference = epochs(decode, workers=1)
    for other in (
        epochs(pickle.loads(pickle.dumps(decode)), workers=5, prefetch_bytes=0),
        epochs(lambda *both: decode(*both)),
    ):
        np.testing.assert_array_equal(other, reference)
    assert not np.array_equal(reference[0], reference[2]) and not np.array_equal(reference, epochs(decode, seed=1))


def test_mirror_flips_half():
    flipped = [not np.array_equal(pixels(KINDS["BMP"], seed, mirror=True), PICTURE) for seed in range(200)]
    assert 75 < sum(flipped) < 125


def test_each_colour_step_does_its_own_thing():
    soft = (PICTURE // 4 + 90).astype(np.uint8)
    luma, data = soft @ [0.299, 0.587, 0.114], encoded(soft, "BMP")
    for option, pivot in ("brightness", 0), ("contrast", luma.mean()), ("saturation", luma[..., None]):
        moved, before = pixels(data, 1, **{option: 0.5}) - np.float64(pivot), soft - np.float64(pivot)
        factor = (moved * before).sum() / (before * before).sum()
        assert 0.005 < abs(factor - 1) <= 0.5 and np.abs(moved - factor * before).max() < 1
    shift = pixels(data, 1, lighting=0.3).astype(int) - soft
    assert np.ptp(shift, axis=(0, 1)).max() <= 1 and shift.any()


def test_a_users_augmentation_and_a_subclass():
    class Doubled(DecodeImage):
        def __call__(self, sample, rng):
            return Sample(2 * super().__call__(sample, rng).data)

    for decode, factor in (DecodeImage, 1), (Doubled, 2):
        transform = decode(augment=lambda image, rng: 255 - image[:5], mean=5, layout="NHWC")
        got = next(Batcher(ArrayReader([KINDS["BMP"]] * 20), 20, transform=transform)).data[0]
        np.testing.assert_array_equal(got, [factor * (250.0 - PICTURE[:5])] * 20)
    with pytest.raises(TypeError, match="uint8"):
        pixels(KINDS["BMP"], augment=lambda image, rng: image / 255)


@given(
    st.integers(0, 1000),
    st.sampled_from(["center", "random", "random_resized", "around_boxes", "stretch"]),
    st.sampled_from([None, 30, 100]),
    st.sampled_from([0, 9]),
)
def test_boxes_follow_the_pixels(seed, crop, resize, padding):
    image = np.zeros((60, 80, 3), np.uint8)
    image[6:24, 4:24, 0] = image[30:54, 40:72, 1] = 255
    label = np.float32([[0, 0.05, 0.1, 0.3, 0.4, 7], [1, 0.5, 0.5, 0.9, 0.9, 8], [-1] * 6])
    decode = DecodeImage((48, 56), crop=crop, resize=resize, padding=padding, mirror=True, **RAW)
    batch = next(Batcher(ArrayReader([encoded(image, "BMP")], label[None]), 1, transform=decode, seed=seed))
    boxes = {
        int(row[0]): row[1:5] * [56, 48, 56, 48] for row in batch.label[0][0] if row[0] >= 0 and row[5] == row[0] + 7
    }
    assert (batch.label[0][0, len(boxes) :] == -1).all()
    for kind in 0, 1:
        rows, columns = np.nonzero(batch.data[0][0, ..., kind] > 127)
        if len(rows):
            np.testing.assert_allclose(
                boxes[kind], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=3.5
            )
        else:
            assert kind not in boxes or min(boxes[kind][2:] - boxes[kind][:2]) < 3.5


@given(st.integers(0, 1000))
def test_boxes_follow_a_rotation(seed):
    image = np.zeros((60, 80, 3), np.uint8)
    image[21:33, 28:48] = 255
    sample = Sample(encoded(image, "BMP"), np.float32([[0, 0.35, 0.35, 0.6, 0.55]]))
    turned, label, _ = DecodeImage(rotation=180, **RAW)(sample, np.random.default_rng(seed))
    rows, columns = np.nonzero(turned[..., 0] > 127)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(label[0, 1:] * [80, 60, 80, 60], expected, atol=1.5)
    assert abs(len(rows) - 240) < 12 and not np.array_equal(turned, image)


def test_a_crop_around_boxes_never_loses_the_only_object():
    def kept(crop):
        decode = DecodeImage(16, crop=crop, area=(0.05, 0.2), **RAW)
        return [decode(sample, np.random.default_rng(seed)).label[0, 0] == 3 for seed in range(40)]

    sample = Sample(encoded(np.zeros((60, 80, 3), np.uint8), "BMP"), np.float32([[3, 0.1, 0.1, 0.25, 0.3]]))
    assert all(kept("around_boxes")) and not all(kept("random_resized"))


def test_hue_turns_colours_and_keeps_their_brightness():
    image = np.uint8([[[160, 110, 90], [100, 100, 100]]])
    results = np.array([pixels(encoded(image, "BMP"), seed, hue=0.5)[0] for seed in range(20)])
    assert set(results[:, 0].argmax(axis=1).tolist()) == {0, 1, 2} and (results[:, 1] == 100).all()
    np.testing.assert_allclose(results[:, 0] @ [0.299, 0.587, 0.114], 122.7, atol=1)


def test_unequal_shapes_need_a_size():
    with pytest.raises(ValueError, match=r"unequal shapes, 8x9 \(key 0\) and 9x8 \(key 1\).*size="):
        next(Batcher(ArrayReader([jpeg(9, 8), jpeg(8, 9)]), 2, transform=DecodeImage(), on_error="skip"))


def test_bad_images_are_named_or_skipped(tmp_path):
    good = jpeg(64, 64)
    images = [good, good, good[:1500], b"", b"not an image", good[:1500] + b"\xff\xd9", KINDS["alpha"][:200], good]
    write_records(path := tmp_path / "a.rec", list(enumerate(images)), keys=range(10, 18))
    batches, error = until_error(Batcher(RecordReader(path), 2, transform=DecodeImage(64)), FormatError)
    assert (len(batches), error.path, error.key) == (1, str(path), 12)
    batches = list(Batcher(RecordReader(path), 2, transform=DecodeImage(64), on_error="skip", last_batch="pad"))
    assert real_labels(batches) == [0, 1, 7] and {batch.data[0].shape for batch in batches} == {(2, 3, 64, 64)}


def test_a_huge_image_is_refused_from_its_header():
    at = KINDS["jpeg"].index(b"\xff\xc0") + 5
    for data in (
        KINDS["jpeg"][:at] + b"\xf0\0\xf0\0" + KINDS["jpeg"][at + 4 :],
        KINDS["alpha"][:16] + struct.pack(">II", 10_001, 10_000),
    ):
        with pytest.raises(FormatError, match="max_pixels=100,000,000"):
            pixels(data)
    for data in KINDS.values():
        with pytest.raises(FormatError, match="max_pixels"):
            pixels(data, max_pixels=45 * 67 - 1)


@given(st.sampled_from(list(KINDS.values())), st.data())
def test_damaged_bytes_raise_nothing_but_format_errors(image, data):
    damaged = bytearray(image[: data.draw(st.one_of(st.none(), st.integers(1, len(image))))])
    damaged[data.draw(st.integers(0, min(len(damaged) - 1, 700)))] = data.draw(st.integers(0, 255))
    try:
        assert pixels(bytes(damaged), size=8, max_pixels=10**6).shape == (8, 8, 3)
    except FormatError as error:
        assert "image" in str(error)


def test_memory_is_reused_but_never_while_a_view_is_held():
    batcher = Batcher(
        ArrayReader([jpeg(64, 64, seed) for seed in range(60)]), 2, transform=DecodeImage(), workers=1, prefetch_bytes=0
    )
    view = next(batcher).data[0][1, ::2].T
    copy = view.copy()
    gc.collect()
    # Holding the pool's own arrays keeps the allocator from giving their addresses out again.
    memories = [batch.data[0].base.base.obj for batch in batcher]
    assert len(set(map(id, memories))) < 20
    np.testing.assert_array_equal(view, copy)


@pytest.mark.parametrize(
    "options",
    [
        {"crop": "middle"},
        {"crop": "random"},
        {"dtype": "int8"},
        {"layout": "CHW"},
        {"size": (1, 2, 3)},
        {"std": 0},
        {"mean": (1, 2)},
        {"dtype": "uint8", "mean": 1},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        DecodeImage(**options)


def test_opencvs_settings_stay_and_a_missing_extra_is_named():
    code = """
        import sys, cv2, numpy
        settings = lambda: (cv2.getNumThreads(), cv2.useOptimized(), cv2.ocl.useOpenCL())
        before = settings()
        sys.modules["simplejpeg"] = None
        try:
            import aioiter.image
        except ImportError as error:
            print("aioiter[image]" in str(error))
        del sys.modules["simplejpeg"]
        import aioiter.image
        image = cv2.imencode(".jpg", numpy.zeros((9, 9, 3), "uint8"))[1].tobytes()
        next(aioiter.Batcher(aioiter.ArrayReader([image]), 2, transform=aioiter.image.DecodeImage(20)))
        print(settings() == before)
    """
    assert script(code).stdout == "True\nTrue\n"


def test_skipping_a_long_stretch_of_bad_images_at_the_start():
    reader = ArrayReader([b"junk"] * 300 + [jpeg(8, 8)] * 100, np.arange(400))
    assert real_labels(Batcher(reader, 50, transform=DecodeImage(), on_error="skip", workers=1)) == list(
        range(300, 400)
    )


def with_a_hole(data):
    return data[: len(data) // 4] + data[len(data) // 4 + 1000 :]


@pytest.mark.parametrize("options", [{}, {"size": 40}, {"resize": 64, "size": 32}])
@pytest.mark.parametrize("kind", ["plain", "turned", "CMYK", "stray bytes", "progressive"])
def test_strict_finds_damage_whatever_the_crop(kind, options):
    (exif := Image.Exif())[0x112] = 6
    extra = {"turned": {"exif": exif}, "CMYK": {"mode": "CMYK"}, "progressive": {"progressive": True}}.get(kind, {})
    sound = jpeg(200, 200, **extra)
    sound = sound.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) if kind == "stray bytes" else sound
    strict = DecodeImage(strict=True, **options)
    np.testing.assert_array_equal(strict(sound), DecodeImage(**options)(Sample(sound)).data)
    for damaged in with_a_hole(sound), sound[: len(sound) // 2]:
        with pytest.raises(FormatError, match="damaged"):
            strict(damaged)


def test_a_mean_for_pixels_up_to_one():
    constants = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "layout": "NHWC"}
    with pytest.raises(ValueError, match="scale=1 / 255"):
        DecodeImage(**constants)
    expected = (PICTURE / 255 - constants["mean"]) / constants["std"]
    np.testing.assert_allclose(DecodeImage(scale=1 / 255, **constants)(KINDS["BMP"]), expected, atol=1e-5)
