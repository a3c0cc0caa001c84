"""Train a small embedding on P x K batches from two merged face sets, and test it on images that it has not seen.

python examples/metric_learning.py                      on two small sets of made-up faces
python examples/metric_learning.py FIRST.rec SECOND.rec on your own
"""

import sys
import tempfile

import cv2
import numpy as np

import aioiter
from aioiter.image import DecodeImage

SIDE, PEOPLE_A_BATCH, IMAGES_A_PERSON, MARGIN = 16, 8, 4, 1.0


def make_face_set(path, seed, people=20, images=12):
    """Each person is a faint pattern, under lighting that differs far more from image to image."""
    rng, lights = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(4, SIDE, SIDE))
    with aioiter.RecordWriter(path) as writer:
        for person, face in enumerate(rng.normal(size=(people, SIDE, SIDE))):
            for number in range(images):
                pixels = np.clip(128 + 6 * face + 20 * np.tensordot(rng.normal(size=4), lights, 1), 0, 255)
                writer.write(
                    cv2.imencode(".png", pixels.astype(np.uint8))[1].tobytes(), person, 1 + person * images + number
                )
            writer.write(b"", [1 + person * images, 1 + (person + 1) * images], 1 + people * images + person)
        writer.write(b"", [1 + people * images, 1 + people * images + people], 0)
    return path


def squared_distances(first, second):
    return ((first[:, None] - second[None]) ** 2).sum(axis=2)


def triplet_gradient(weights, images, people):
    """For each image, pull its farthest match closer and push its nearest stranger away."""
    embedded = images @ weights
    distances, same = squared_distances(embedded, embedded), people[:, None] == people[None]
    match, stranger = np.where(same, distances, -1).argmax(axis=1), np.where(same, np.inf, distances).argmin(axis=1)
    rows = np.arange(len(images))
    active = distances[rows, match] + MARGIN > distances[rows, stranger]
    pull, push = (images - images[match])[active], (images - images[stranger])[active]
    return 2 * (pull.T @ (pull @ weights) - push.T @ (push @ weights)) / len(images)


def accuracy(weights, known, unseen, decode):
    """How often the nearest of some known images shows the same person."""
    (gallery, names), (probes, people) = (
        next(aioiter.Batcher(each, 1000, shuffle=True, transform=decode)) for each in (known, unseen)
    )
    nearest = squared_distances(*(each.reshape(len(each), -1) @ weights for each in (probes, gallery))).argmin(axis=1)
    return (names[nearest] == people).mean()


def main(paths):
    faces = aioiter.concat([aioiter.RecordReader(path) for path in paths], offset_labels=True)
    train, test = faces.split([0.75, 0.25], stratify=True)
    decode = DecodeImage(SIDE, crop="stretch", channels=1, mean=128, std=64)
    order = aioiter.GroupShuffle(IMAGES_A_PERSON, samples=3200)
    batcher = aioiter.Batcher(train, PEOPLE_A_BATCH * IMAGES_A_PERSON, shuffle=order, transform=decode)
    weights = np.random.default_rng(0).normal(size=(SIDE * SIDE, 16)) / SIDE
    print(f"{len(np.unique(faces.labels))} people, {len(train)} images to train on and {len(test)} held out")
    print(f"before: {accuracy(weights, train, test, decode):.1%} of the held-out images are recognised")
    for _ in range(3):
        for images, people in batcher:
            weights -= 0.003 * triplet_gradient(weights, images.reshape(len(images), -1), people)
    print(f"after: {accuracy(weights, train, test, decode):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:] or [make_face_set(f"{folder}/{seed}.rec", seed) for seed in (1, 2)])
