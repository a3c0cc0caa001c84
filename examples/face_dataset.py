"""A PyTorch Dataset for an InsightFace set, written as for MXNet. Only the import differs.

python examples/face_dataset.py FOLDER [fork|spawn]   with train.rec and train.idx
"""

import sys

import numpy as np
import torch

from aioiter import mx


class Faces(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.records = mx.recordio.MXIndexedRecordIO(f"{folder}/train.idx", f"{folder}/train.rec", "r")
        header, _ = mx.recordio.unpack(self.records.read_idx(0))
        self.keys = np.arange(1, int(header.label[0]))

    def __len__(self):
        return len(self.keys)

    def __getitem__(self, position):
        header, jpeg = mx.recordio.unpack(self.records.read_idx(self.keys[position]))
        image = torch.from_numpy(mx.image.imdecode(jpeg).asnumpy())
        return image.permute(2, 0, 1) / 127.5 - 1, int(np.ravel(header.label)[0])


def main(folder, start_method=None):
    loader = torch.utils.data.DataLoader(
        Faces(folder), 8, shuffle=True, num_workers=2, multiprocessing_context=start_method
    )
    identities = []
    for images, labels in loader:
        identities += labels.tolist()
        shape = tuple(images.shape[1:])
    print(f"{len(identities)} images of shape {shape}, of {len(set(identities))} identities")


if __name__ == "__main__":
    main(*sys.argv[1:])
