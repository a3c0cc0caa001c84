"""Write this folder's data with real MXNet 1.9.1, such as the Python that benchmarks/setup installs for it."""

import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
import scenario
from PIL import Image

HERE = Path(__file__).resolve().parent

scenario.write_records(mx, HERE)
scenario.write_images(mx, HERE)
exif = Image.Exif()
exif[0x0112] = 6  # to be turned a quarter clockwise
Image.fromarray(scenario.picture(1, 10, 18)).save(HERE / "turned.jpg", exif=exif)
with tempfile.TemporaryDirectory() as folder:
    scenario.prepare(mx, HERE, folder)
    np.savez_compressed(HERE / "mxnet_output.npz", **scenario.run(mx, folder))
