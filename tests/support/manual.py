"""The manual's code, and the files that it names."""

import re
import shutil

import numpy as np

import aioiter
from tests.support.files import GOLDEN, face_records, write_keyed
from tests.support.pictures import jpeg


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def write_manual_files(folder):
    for name, count in ("train", 300), ("t10k", 1000):
        aioiter.write_idx(folder / f"{name}-images-idx3-ubyte.gz", np.zeros((count, 28, 28), np.uint8))
        aioiter.write_idx(folder / f"{name}-labels-idx1-ubyte.gz", np.arange(count).astype(np.uint8) % 10)
    for source, name in ("images", "train"), ("boxes", "boxes"):
        for suffix in ".rec", ".idx":
            shutil.copy(GOLDEN / f"{source}{suffix}", folder / f"{name}{suffix}")
    for name, colour in ("blue", (0, 0, 200)), ("red", (200, 0, 0)):
        (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        for number in range(20):
            pixels = bytes(value + number for value in colour) * 64
            (folder / "photos" / name / f"{number}.ppm").write_bytes(b"P6 8 8 255\n" + pixels)
    faces = face_records([4, 5, 6, 4])
    write_keyed(folder / "faces.rec", [(key, label, data and jpeg(12, 12)) for key, label, data in faces])
