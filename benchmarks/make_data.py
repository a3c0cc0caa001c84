"""Write the benchmark files with MXNet's own writer. Run in the MXNet environment.

photos.rec  6,000 JPEGs of 500x375 (ImageNet-like), cut from real photographs
faces.rec   100,000 JPEGs of 112x112 (MS1M-like), sorted by class, 50 a class
huge.rec    5,000,000 tiny records, for the cost of a large index
*-ubyte     Fashion-MNIST, from Debian's dataset-fashion-mnist
"""

import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
from mxnet import recordio

photos_dir, out = Path(sys.argv[1]), Path(sys.argv[2])
out.mkdir(parents=True, exist_ok=True)
names = [
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "ihc.png",
    "motorcycle_left.png",
    "motorcycle_right.png",
    "rocket.jpg",
    "hubble_deep_field.jpg",
]
photos = [cv2.imread(str(photos_dir / name)) for name in names]
rng = np.random.default_rng(0)


def jpeg(width, height, smallest):
    photo = photos[rng.integers(len(photos))]
    h, w = (int(side * rng.uniform(smallest, 1)) for side in photo.shape[:2])
    y, x = rng.integers(photo.shape[0] - h + 1), rng.integers(photo.shape[1] - w + 1)
    image = cv2.resize(photo[y : y + h, x : x + w], (width, height), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


def write(name, count, pool, per_class):
    writer = recordio.MXIndexedRecordIO(str(out / f"{name}.idx"), str(out / f"{name}.rec"), "w")
    for i in range(count):
        header = recordio.IRHeader(0, float(i // per_class), i, 0)
        writer.write_idx(i, recordio.pack(header, pool[i % len(pool)]))
    writer.close()


write("photos", 6_000, [jpeg(500, 375, 0.75) for _ in range(499)], 6)
write("faces", 100_000, [jpeg(112, 112, 0.15) for _ in range(1999)], 50)

writer = recordio.MXIndexedRecordIO(str(out / "huge.idx"), str(out / "huge.rec"), "w")
for i in range(5_000_000):
    writer.write_idx(i, recordio.pack(recordio.IRHeader(0, float(i // 50), i, 0), bytes(32)))
writer.close()

installed = subprocess.check_output(["dpkg", "-L", "dataset-fashion-mnist"], text=True).split()
for packed in (Path(name) for name in installed if name.endswith("ubyte.gz")):
    shutil.copy(packed, out)
    (out / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
