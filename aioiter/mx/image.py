"""MXNet's `mx.image`. This needs the `image` extra."""

from aioiter.mx._augmenters import CreateAugmenter
from aioiter.mx._image_iters import ImageDetIter, ImageIter
from aioiter.mx._pixels import (
    center_crop,
    color_normalize,
    fixed_crop,
    imdecode,
    imread,
    imresize,
    random_crop,
    random_size_crop,
    resize_short,
)

__all__ = [
    "CreateAugmenter",
    "ImageDetIter",
    "ImageIter",
    "center_crop",
    "color_normalize",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "random_crop",
    "random_size_crop",
    "resize_short",
]
