"""Decode and augment images. This needs the `image` extra."""

try:
    import cv2  # noqa: F401
    import simplejpeg  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"aioiter.image needs {error.name}. Install aioiter with its image extra, aioiter[image], or run: "
        "pip install simplejpeg opencv-python-headless",
        name=error.name,
    ) from error

from aioiter.image._transform import DecodeImage

__all__ = ["DecodeImage"]
