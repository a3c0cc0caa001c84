"""A careful hand-written RecordIO dataset: what people write after leaving MXNet."""

import os
import random
import struct

import cv2
import numpy as np
from harness import MEAN, STD

cv2.setNumThreads(0)
SHIFT, SCALE = np.float32(MEAN)[:, None, None], 1 / np.float32(STD)[:, None, None]


class Records:
    def __init__(self, data, name, side=None):
        self.fd, self.side = os.open(f"{data}/{name}.rec", os.O_RDONLY), side
        os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_RANDOM)
        with open(f"{data}/{name}.idx") as index:
            self.at = [int(line.split()[1]) for line in index] + [os.fstat(self.fd).st_size]

    def __len__(self):
        return len(self.at) - 1

    def __getitem__(self, i):
        raw = os.pread(self.fd, self.at[i + 1] - self.at[i], self.at[i])
        length, label = struct.unpack_from("<4xI4xf", raw)
        payload = raw[32 : 8 + length]
        if not self.side:
            return payload, label
        image = cv2.imdecode(np.frombuffer(payload, np.uint8), cv2.IMREAD_COLOR_RGB)
        if image.shape[0] != self.side:
            image = cv2.resize(random_crop(image), (self.side, self.side))
        if random.random() < 0.5:
            image = cv2.flip(image, 1)
        planes = image.transpose(2, 0, 1).astype(np.float32, order="C")
        planes -= SHIFT
        planes *= SCALE
        return planes, label


def random_crop(image):
    height, width = image.shape[:2]
    for _ in range(10):
        area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        w, h = round((area * ratio) ** 0.5), round((area / ratio) ** 0.5)
        if w <= width and h <= height:
            y, x = random.randint(0, height - h), random.randint(0, width - w)
            return image[y : y + h, x : x + w]
    return image
