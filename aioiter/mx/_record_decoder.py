"""From a record's image to its row of an `ImageRecordIter`'s batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from aioiter._core.arguments import choice, integer
from aioiter._core.arrays import Array
from aioiter._formats.image_header import ImageHeader
from aioiter.image import DecodeImage
from aioiter.image._colour import shifted_in_hls
from aioiter.mx._pixels import interpolation_name, may_be_turned
from aioiter.mx._record_geometry import Affine, RecordGeometry, between


@dataclass(frozen=True)
class ImageKeywords:
    """`ImageRecordIter`'s keywords for augmenting and normalising, with MXNet's defaults."""

    aug_seq: str = "aug_default"
    resize: int = -1
    inter_method: int = 1
    rotate: int = -1
    rotate_list: str = ""
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = 1e10
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_crop_size: int = -1
    max_crop_size: int = -1
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    pca_noise: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    mirror: bool = False
    rand_mirror: bool = False
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    max_random_contrast: float = 0
    max_random_illumination: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1


class RecordDecoder(DecodeImage):
    """`DecodeImage` with MXNet's geometry, and its further changes of colour."""

    def __init__(
        self, given: ImageKeywords, shape: tuple[int, ...], layout: str, dtype: Any, mean_image: Array | None
    ) -> None:
        channels, height, width = shape
        choice("aug_seq", given.aug_seq, ("aug_default",))
        self._given, self._normalises = given, np.dtype(dtype) != np.uint8
        mean = [given.mean_r, given.mean_g, given.mean_b][: choice("data_shape's channels", channels, (1, 3))]
        std = np.array([given.std_r, given.std_g, given.std_b][:channels]) / given.scale
        super().__init__(
            (height, width),
            resize=given.resize if given.resize > 0 else None,
            crop="random" if given.rand_crop else "center",
            mirror="always" if given.mirror else bool(given.rand_mirror),
            mean=mean if self._normalises and mean_image is None else None,
            std=std if self._normalises else None,
            scale=1,
            channels=channels,
            layout=layout,
            dtype=dtype,
            interpolation=interpolation_name(given.inter_method),
            padding=given.pad,
            fill=given.fill_value,
            brightness=given.brightness,
            contrast=given.contrast,
            saturation=given.saturation,
            lighting=given.pca_noise,
            bits=8,
        )
        self._geometry = RecordGeometry(**vars(self._geometry) | _warps_and_crops(given))
        self._gain = (1 / std).astype(np.float32)[:, None, None]
        self._mean_image = None if mean_image is None else mean_image * self._gain

    def _turns(self, header: ImageHeader) -> bool:
        return may_be_turned(header)

    def decode_into(self, image: Array, content: bytes, label: Array, rng: np.random.Generator) -> Array:
        """Fill a row of the batch, and return its label."""
        given, plan = self._given, self._plan(content, rng, rng.random(), None)
        pixels = self._render(plan, None)
        if self._channels == 3 and any(reaches := (given.random_h, given.random_l, given.random_s)):
            # The sum of two draws makes large shifts rarer.
            shifts = [int(((rng.random() + 4 * rng.random()) / 5 * 2 - 1) * reach) for reach in reaches]
            pixels = shifted_in_hls(pixels, shifts)
        self._output.write(pixels[None], image[None])
        planes = image if self._output.layout == "NCHW" else np.moveaxis(image, 2, 0)
        if self._normalises and self._mean_image is not None:
            planes -= self._mean_image[..., :: -1 if plan.mirror else 1]
        if self._normalises and (given.max_random_contrast or given.max_random_illumination):
            planes *= between(rng, 1 - given.max_random_contrast, 1 + given.max_random_contrast)
            planes += between(rng, -given.max_random_illumination, given.max_random_illumination) * self._gain
        return label


def _warps_and_crops(given: ImageKeywords) -> dict[str, Any]:
    """The aspect ratios apply to the crop with `random_resized_crop`, and otherwise distort the whole image."""
    aspect = 1 - given.max_aspect_ratio, 1 + given.max_aspect_ratio
    if given.min_aspect_ratio is not None:
        aspect = given.min_aspect_ratio, given.max_aspect_ratio
    scale, square = (given.min_random_scale, given.max_random_scale), (given.min_crop_size, given.max_crop_size)
    area = given.min_random_area, given.max_random_area
    if min(*scale, *area, aspect[1]) <= 0 or aspect[0] < 0 or (given.random_resized_crop and not aspect[0]):
        raise ValueError(f"scales, areas and aspect ratios must be above 0, not {scale}, {area} and {aspect}")
    if given.random_resized_crop and (scale, square) != ((1, 1), (-1, -1)):
        raise ValueError("random_resized_crop excludes min_random_scale, max_random_scale and the crop sizes")
    if square != (-1, -1):
        integer("max_crop_size", square[1], integer("min_crop_size", square[0], 1))
    reach = integer("max_rotate_angle", given.max_rotate_angle)
    listed = [int(angle) for angle in str(given.rotate_list).replace(",", " ").split()]
    angles = tuple(listed or ([given.rotate] if given.rotate > 0 else range(-reach, reach + 1)))
    ratio = (1, 1) if given.random_resized_crop else aspect
    return {
        "affine": Affine(angles, given.max_shear_ratio, scale, ratio, (given.min_img_size, given.max_img_size)),
        "square": None if square == (-1, -1) else square,
        "area": area if given.random_resized_crop else (1, 1),
        "aspect": aspect if given.random_resized_crop else (1, 1),
    }
