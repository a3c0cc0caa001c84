"""A linear classifier in JAX. On several hosts, call `jax.distributed.initialize()` first.

python examples/train_jax.py IMAGES LABELS
"""

import sys

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import aioiter

GLOBAL_BATCH = 64


def loss_of(weights, images, labels):
    return -(jax.nn.log_softmax(images @ weights) * jax.nn.one_hot(labels, 10)).sum(axis=1).mean()


@jax.jit
def step(weights, images, labels):
    loss, gradient = jax.value_and_grad(loss_of)(weights, images, labels)
    return weights - 0.5 * gradient, loss


def main(images, labels):
    reader = aioiter.IdxReader(images, labels, dtype="float32", scale=1 / 255, shape=(-1,), label_dtype="int32")
    rank, hosts = jax.process_index(), jax.process_count()
    # Every batch has the same shape, so the step is compiled once.
    batcher = aioiter.Batcher(
        reader, GLOBAL_BATCH // hosts, shuffle=True, last_batch="roll_over", rank=rank, world_size=hosts
    )
    by_row = NamedSharding(Mesh(jax.devices(), ["rows"]), PartitionSpec("rows"))
    weights = jnp.zeros((reader[0].data.size, 10))
    for epoch in range(3):
        for batch in batcher:
            # On one device, `jax.device_put(tuple(batch))` does the same.
            weights, loss = step(weights, *jax.make_array_from_process_local_data(by_row, tuple(batch)))
        print(f"epoch {epoch}: loss {float(loss):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
