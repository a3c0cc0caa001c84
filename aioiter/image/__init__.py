"""Decode and augment images. This needs the `image` extra."""

from aioiter._core.extras import needs_extra

with needs_extra("image", "aioiter.image"):
    import cv2  # noqa: F401
    import simplejpeg  # noqa: F401

from aioiter.image._transform import DecodeImage

__all__ = ["DecodeImage"]
