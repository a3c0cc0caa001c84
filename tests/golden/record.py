"""Write this folder's data with real MXNet 1.9.1: `python -m tests.golden.record`, after benchmarks/setup."""

import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
from PIL import Image

from tests.golden import augmenting, programs, scenario

HERE = Path(__file__).resolve().parent

scenario.write_records(mx, HERE)
scenario.write_images(mx, HERE)
exif = Image.Exif()
exif[0x0112] = 6  # This says to turn the image a quarter clockwise.
Image.fromarray(scenario.picture(1, 10, 18)).save(HERE / "turned.jpg", exif=exif)
for module in scenario, programs, augmenting:
    with tempfile.TemporaryDirectory() as folder:
        scenario.prepare(mx, HERE, folder)
        results = scenario.run(mx, folder, module.PARTS)
    np.savez_compressed(HERE / f"mxnet_{Path(module.__file__).stem}.npz", **results)
