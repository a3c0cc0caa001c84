"""Masks and boxes stay in step with their image, and its values are its own."""

import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from aioiter import Batcher, FormatError, Sample
from aioiter.image import DecodeImage
from tests.support.pictures import encoded, jpeg, picture

MASK = (np.arange(48)[:, None] // 16 * 4 + np.arange(64) // 16 + 1).astype(np.uint8)
IMAGE = encoded(MASK * 20, "PNG")
GEOMETRIES = st.fixed_dictionaries(
    {
        "size": st.sampled_from([24, (40, 90)]),
        "resize": st.sampled_from([None, 30, 70]),
        "crop": st.sampled_from(["center", "random", "random_resized", "stretch"]),
        "rotation": st.sampled_from([0, 50]),
        "padding": st.sampled_from([0, 5]),
        "mirror": st.booleans(),
    }
)


@given(GEOMETRIES, st.integers(0, 99))
def test_a_mask_follows_its_image(geometry, seed):
    decode = DecodeImage(**geometry, channels=1, masks=["label"])
    images, masks = next(Batcher([(IMAGE, MASK)] * 2, 2, transform=decode, seed=seed))
    for image, mask in zip(images[:, 0], masks, strict=True):
        # Interpolation blends the image at the edges of its regions, over a few pixels if it is enlarged.
        is_flat = cv2.dilate(image, np.ones((3, 3))) == cv2.erode(image, np.ones((3, 3)))
        is_flat &= image % 20 == 0
        assert mask.dtype == np.uint8 and is_flat.any() and (image == 20 * mask)[is_flat].all()


@pytest.mark.parametrize(("mode", "bits"), [("P", 8), ("P", 4), ("L", 8), ("I;16", 16), ("1", 1)])
def test_an_encoded_mask_keeps_its_numbers(mode, bits):
    numbers = {16: MASK.astype(np.uint16) * 300, 1: MASK > 5}.get(bits, MASK)
    mask = Image.fromarray(numbers)
    if mode == "P":
        mask.putpalette(np.random.default_rng(0).bytes(3 * 2**bits))
    mask.save(file := io.BytesIO(), "PNG", **({"bits": bits, "transparency": 1} if mode == "P" else {}))
    decode = DecodeImage(mirror="always", input="png", masks=["parts"])
    np.testing.assert_array_equal(
        decode(Sample({"png": IMAGE, "parts": file.getvalue()})).data["parts"], numbers[:, ::-1]
    )


def test_a_mask_of_another_size_is_that_samples_error():
    with pytest.raises(FormatError, match=r"key 7: the mask 'label' has shape \(64, 48\)"):
        DecodeImage(masks=["label"])(Sample(IMAGE, MASK.T, 7))


@pytest.mark.parametrize(
    ("label", "way_out"),
    [
        *((mask, "masks") for mask in (MASK, MASK / 2, np.stack([MASK] * 2), IMAGE, MASK.tolist())),
        *((rows, "boxes") for rows in (np.full((3, 7), 0.25), np.array([[1, 2, 30, 40]]), np.zeros((2, 5)))),
    ],
)
def test_a_label_is_left_alone_or_refused_but_never_guessed_at(label, way_out):
    for items in (label, {"a": label, "b": 1}):
        with pytest.raises(ValueError, match=f"{way_out}="):
            next(Batcher([(IMAGE, items)], 1, transform=DecodeImage(mirror=True)))
    for decode in DecodeImage(), DecodeImage(mirror=True, **{way_out: [] if way_out == "masks" else False}):
        np.testing.assert_array_equal(next(Batcher([(IMAGE, label)], 1, transform=decode)).label[0][0], label)


@pytest.mark.parametrize(("suffix", "dtype"), [(".png", "uint16"), (".tiff", "uint16"), (".tiff", "float32")])
@pytest.mark.parametrize("stored_channels", [1, 3])
def test_deep_images_keep_their_values(suffix, dtype, stored_channels):
    values = (np.random.default_rng(0).random((6, 5, stored_channels)) * 60_000).astype(dtype)
    data = cv2.imencode(suffix, values, [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == ".tiff" else [])[1].tobytes()
    plain = encoded(picture(6, 5), "PNG")
    images, _ = next(Batcher([plain, data, plain], 3, transform=DecodeImage(mirror="always", layout="NHWC")))
    np.testing.assert_array_equal(images[1], np.broadcast_to(values[:, ::-1, ::-1], (6, 5, 3)))
    np.testing.assert_array_equal(images[::2], [picture(6, 5)[:, ::-1]] * 2)
    for options in {"dtype": "uint8"}, {"brightness": 0.1}, {"dtype": "float16"}:
        with pytest.raises(ValueError, match=r"8 bits|16-bit") as caught:
            DecodeImage(**options)(data)
        assert "damaged" not in str(caught.value)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"mode": "CMYK"}, {"optimize": True}])
@pytest.mark.parametrize("size", [None, 16])
def test_a_jpeg_with_a_zeroed_tail_is_an_error_and_a_padded_one_is_not(options, size):
    data, decode = jpeg(96, 96, **options), DecodeImage(size)
    for padded in data + bytes(900), data[:-2] + bytes(900) + data[-2:], data[:-2]:
        np.testing.assert_array_equal(decode(padded), decode(data))
    for kept in range(len(data) // 3, len(data) - 100, len(data) // 9):
        for end in b"", data[-2:]:
            with pytest.raises(FormatError, match="damaged or cut off"):
                decode(data[:kept].ljust(len(data), b"\0") + end)
