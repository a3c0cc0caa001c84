"""Train a softmax classifier in NumPy with `next()` and `reset()`.

python examples/train_fashion_mnist.py FOLDER   with the four files, such as /usr/share/datasets/fashion-mnist
"""

import sys

import numpy as np

import aioiter


def batches(folder, name, **options):
    images, labels = f"{folder}/{name}-images-idx3-ubyte.gz", f"{folder}/{name}-labels-idx1-ubyte.gz"
    reader = aioiter.IdxReader(images, labels, dtype="float32", scale=1 / 255, shape=(-1,))
    return aioiter.SyncIter(aioiter.Batcher(reader, 128, **options))


def main(folder):
    train, test = batches(folder, "train", shuffle=True, last_batch="roll_over"), batches(folder, "t10k")
    weights, bias = np.zeros((train.provide_data[0].shape[1], 10), np.float32), np.zeros(10, np.float32)
    for epoch in range(5):
        while True:
            try:
                batch = train.next()
            except StopIteration:
                break
            images, labels = batch.data[0], batch.label[0]
            scores = images @ weights + bias
            gradient = np.exp(scores - scores.max(axis=1, keepdims=True))
            gradient /= gradient.sum(axis=1, keepdims=True)
            gradient[np.arange(len(labels)), labels] -= 1
            rate = 0.2 / (epoch + 1) / len(labels)
            weights -= rate * images.T @ gradient
            bias -= rate * gradient.sum(axis=0)
        train.reset()

        right = seen = 0
        for batch in test:
            right += ((batch.data[0] @ weights + bias).argmax(axis=1) == batch.label[0]).sum()
            seen += len(batch.label[0])
        test.reset()
        print(f"epoch {epoch}: {right / seen:.1%} of {seen} test images")


if __name__ == "__main__":
    main(sys.argv[1])
