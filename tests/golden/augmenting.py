"""Augmenters under real MXNet and under aioiter.mx. Random ones are compared by their percentiles."""

import random

import cv2
import numpy as np

from tests.golden.scenario import SHAPE, picture

DRAWS = 1500
OBJECTS = np.array([[1, 0.1, 0.15, 0.45, 0.6], [2, 0.55, 0.5, 0.9, 0.85]], np.float32)


def ramps():
    """Red is the column and green the row, so a result's colours tell which part it shows."""
    y, x = np.mgrid[:48, :80]
    return np.stack([x * 3, y * 5, np.full_like(x, 60)], axis=2).astype(np.uint8)


def spread(rows):
    return np.percentile(np.array(rows, float), [15, 50, 85], axis=0)


def of_pixels(image):
    """The size of an image of (height, width, channels), its colours' means and deviations, and its left half's."""
    image = np.ascontiguousarray(image)
    (mean, deviation), left = cv2.meanStdDev(image), cv2.mean(image[:, : image.shape[1] // 2])
    return [*image.shape[:2], *mean[:, 0], *deviation[:2, 0], *left[:2]]


def of_objects(objects):
    return [len(objects), *objects[0, 1:5] * 100]


def fixed_functions(mx, folder):
    image = mx.image.imread(f"{folder}/2.img")
    floats, out = image.astype("float32"), mx.nd.zeros((5, 7, 3), dtype="uint8")
    mx.image.imresize(image, 7, 5, out=out)
    planes = mx.nd.array(picture(0, 17, 23).transpose(2, 0, 1))
    for name, result in {
        "resized into": out,
        "past the edge": mx.image.fixed_crop(image, 20, 18, 8, 8),
        "past the edge, same size": mx.image.fixed_crop(image, 20, 18, 8, 8, (8, 8)),
        "past the edge, resized": mx.image.fixed_crop(image, 20, 18, 8, 8, (6, 9)),
        **{
            f"border {kind}": mx.image.copyMakeBorder(image, 1, 2, 3, 4, type=kind, values=[9, 8, 7])
            for kind in range(5)
        },
        "turned by 90": mx.image.imrotate(planes[:, :, :17], 90),
        "turned and zoomed": mx.image.imrotate(planes, 25, zoom_in=True),
        "forced": mx.image.ForceResizeAug((9, 5), 1)(image),
        "shortened": mx.image.ResizeAug(10)(image),
        "in turn": mx.image.SequentialAug([mx.image.CenterCropAug((8, 6)), mx.image.HorizontalFlipAug(1)])(image),
        "greyed": mx.image.RandomGrayAug(1)(floats),
        "cast": mx.image.CastAug("float16")(image),
        "centred": mx.image.ColorNormalizeAug(mx.nd.array([1, 2, 3]), mx.nd.array([2, 3, 4]))(floats.copy()),
    }.items():
        yield f"{name} pixels", result.asnumpy()
    yield "scaled down", [mx.image.scale_down((640, 480), size) for size in [(720, 120), (50, 900), (3, 4)]]
    everything = dict.fromkeys(
        ["brightness", "contrast", "saturation", "hue", "pca_noise", "rand_gray", "rand_crop"], 0.5
    )
    everything.update(resize=30, rand_mirror=True, mean=True, std=True)
    for steps in (
        mx.image.CreateAugmenter(SHAPE, **everything),
        mx.image.CreateDetAugmenter(SHAPE, rand_pad=1, **everything),
    ):
        yield f"{len(steps)} steps", [type(getattr(step, "augmenter", step)).__name__ for step in steps]
    yield "dumped", repr([mx.image.ResizeAug(4).dumps(), mx.image.DetBorrowAug(mx.image.CastAug()).dumps()])
    flipped = mx.image.DetHorizontalFlipAug(1)(image, OBJECTS.copy())
    yield "flipped objects", flipped[1]


def fixed_keywords(mx, folder):
    records = {"path_imgrec": f"{folder}/images.rec", "data_shape": SHAPE, "batch_size": 7, "verbose": False}
    mean = {"mean_img": f"{folder}/mean.bin", "mean_r": 9, "std_g": 2, "scale": 0.5}
    for name, options in {
        "rotated": {"rotate": 30, "fill_value": 40},
        "of listed angles": {"rotate_list": "-75", "resize": 24},
        "scaled": {"min_random_scale": 0.75, "max_random_scale": 0.75, "resize": 32},
        "distorted": {"min_aspect_ratio": 1.5, "max_aspect_ratio": 1.5},
        "bounded": {"min_img_size": 26, "max_img_size": 32},
        "of squares": {"min_crop_size": 9, "max_crop_size": 9},
        "less their mean": mean,
        "less a stored mean": {**mean, "mirror": True, "pad": 2},
    }.items():
        yield f"once, image records {name}", mx.io.ImageRecordIter(**records, **options)
    with open(mean["mean_img"], "rb") as file:
        stored = file.read()
    yield "mean file", np.frombuffer(stored[:72] + stored[-24:], np.uint8)
    boxes = {**records, "path_imgrec": f"{folder}/boxes.rec"}
    for name, options in {
        "plain": {},
        "padded": {"label_pad_width": 30, "label_pad_value": -2, "batch_size": 4},
        "mirrored": {"rand_mirror_prob": 1, "resize": 25, "inter_method": 2},
        "normalised": {"mean_r": 10, "mean_b": 30, "std_r": 2, "std_g": 3, "std_b": 1.5, "scale": 0.9},
        "fitted": {"resize_mode": "fit", "mean_g": 20},
        "shrunk": {"resize_mode": "shrink"},
        "less a mean": {"mean_img": mean["mean_img"]},
        "listed": {"path_imglist": f"{folder}/boxes.lst"},
    }.items():
        yield f"once, image records with boxes {name}", mx.io.ImageDetRecordIter(**{**boxes, **options})


def random_classes(mx, folder):
    random.seed(0)
    np.random.seed(0)
    image, module = mx.nd.array(ramps(), dtype="uint8"), mx.image
    for name, step in {
        "crop": module.RandomCropAug((30, 20)),
        "sized crop": module.RandomSizedCropAug((12, 12), 0.08, (0.75, 1.33)),
        "colour": module.ColorJitterAug(0.3, 0.4, 0.5),
        "hue": module.HueJitterAug(0.3),
        "lighting": module.CreateAugmenter(SHAPE, pca_noise=0.3)[-1],
    }.items():
        yield f"{name} spread", spread([of_pixels(step(image.astype("float32")).asnumpy()) for _ in range(DRAWS)])
    for name, step in {
        "box crop": module.DetRandomCropAug(),
        "strict box crop": module.DetRandomCropAug(0.7, (0.5, 2), (0.2, 0.8), 0.5),
        "box pad": module.DetRandomPadAug(pad_val=(1, 2, 3)),
    }.items():
        results = [step(image, OBJECTS.copy()) for _ in range(DRAWS)]
        yield f"{name} spread", spread([of_pixels(pixels.asnumpy()) + of_objects(kept) for pixels, kept in results])


def random_keywords(mx, folder):
    file = mx.recordio.MXRecordIO(f"{folder}/ramps.rec", "w")
    record = mx.recordio.pack_img((0, [2, 5, *OBJECTS.ravel()], 0, 0), ramps()[..., ::-1], 1, ".png")
    for _ in range(DRAWS):
        file.write(record)
    file.close()
    records = {"path_imgrec": f"{folder}/ramps.rec", "data_shape": (3, 32, 32), "batch_size": DRAWS, "verbose": False}
    for name, options in {
        "angle": {"max_rotate_angle": 40},
        "shear": {"max_shear_ratio": 0.5},
        "scale": {"min_random_scale": 0.7, "max_random_scale": 1.6, "max_aspect_ratio": 0.4, "rand_crop": True},
        "square": {"min_crop_size": 10, "max_crop_size": 44, "rand_crop": True},
        "resized": {
            "random_resized_crop": True,
            "min_random_area": 0.1,
            "min_aspect_ratio": 0.3,
            "max_aspect_ratio": 3,
        },
        "hue": {"random_h": 30},
        "saturation": {"random_s": 80},
        "lightness": {"random_l": 50},
        "contrast": {"max_random_contrast": 0.5, "max_random_illumination": 30, "mean_r": 100, "std_g": 2},
    }.items():
        images = mx.io.ImageRecordIter(label_width=12, **records, **options).next().data[0].asnumpy()
        yield f"records' {name} spread", spread([of_pixels(each) for each in images.transpose(0, 2, 3, 1)])
    crops = {"rand_crop_prob": 1, "min_crop_scales": 0.3, "min_crop_aspect_ratios": 0.5, "max_crop_aspect_ratios": 2}
    for name, options in {
        "crop": crops,
        "overlapping crop": {**crops, "min_crop_overlaps": 0.5, "crop_emit_mode": "overlap"},
        "covering crop": {**crops, "num_crop_sampler": 2, "min_crop_object_coverages": [0.5, 0.95]},
        "filled crop": {**crops, "min_crop_sample_coverages": 0.6},
        "pad": {"rand_pad_prob": 1, "max_pad_scale": 3},
        "hue": {"max_random_hue": 20, "random_hue_prob": 1, "max_random_contrast": 0.4, "random_contrast_prob": 1},
        "saturation": {"max_random_saturation": 60, "random_saturation_prob": 1},
        "lightness": {"max_random_illumination": 40, "random_illumination_prob": 1},
    }.items():
        batch = mx.io.ImageDetRecordIter(**records, **options).next()
        pairs = zip(batch.data[0].asnumpy().transpose(0, 2, 3, 1), batch.label[0].asnumpy(), strict=True)
        rows = [of_pixels(image) + of_objects(label[6 : 4 + int(label[3])].reshape(-1, 5)) for image, label in pairs]
        yield f"boxes' {name} spread", spread(rows)


PARTS = fixed_functions, fixed_keywords, random_classes, random_keywords
