"""Images for tests. Noise on waves, so that a wrong offset or interpolation shows."""

import importlib.util
import io

import numpy as np
from PIL import Image


def picture(height, width, seed=0):
    y, x = np.mgrid[:height, :width]
    waves = np.stack([np.sin(x / (5 + channel) + y / (9 - channel) + seed + channel) for channel in range(3)], axis=2)
    return (127 + 90 * waves + np.random.default_rng(seed).integers(-30, 30, waves.shape)).astype(np.uint8)


def encoded(image, form="JPEG", mode=None, **options):
    file = io.BytesIO()
    Image.fromarray(image).convert(mode).save(file, form, **options)
    return file.getvalue()


def jpeg(height, width, seed=0, **options):
    return encoded(picture(height, width, seed), quality=90, **options)


def opencv_rgb(data, flags=None):
    import cv2

    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR if flags is None else flags)[..., ::-1]


def decoder_if_installed(*arguments, **options):
    """A list of transforms, which is empty without the image extra."""
    if importlib.util.find_spec("cv2") is None:
        return []
    from aioiter.image import DecodeImage

    return [DecodeImage(*arguments, **options)]
