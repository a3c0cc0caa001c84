"""Data-parallel training that can be killed at any moment, and resumed by running it again.

torchrun --nproc-per-node 2 examples/train_ddp.py IMAGES LABELS CHECKPOINT [EPOCHS]
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.nn  # If it is imported later, it keeps the process group alive into the exit.

import aioiter
from aioiter.torch import Loader

STEPS_A_CHECKPOINT = 20


def train(images, labels, checkpoint, epochs=2):
    reader = aioiter.IdxReader(images, labels, dtype="float32", scale=1 / 255, shape=(-1,), label_dtype="int64")
    loader = Loader(reader, 32, shuffle=True, last_batch="roll_over")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(reader[0].data.size, 10))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    parts, step = {"model": model, "optimiser": optimiser, "loader": loader}, 0
    if os.path.exists(checkpoint):
        saved = torch.load(checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        say(f"resumed at step {step}")

    while loader.epoch < int(epochs):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch.data[0]), batch.label[0])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            step += 1
            if step % STEPS_A_CHECKPOINT == 0 and dist.get_rank() == 0:  # every rank has the same state
                torch.save(
                    {"step": step} | {name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}.new"
                )
                os.replace(f"{checkpoint}.new", checkpoint)
    say(f"finished at step {step}, with weights of norm {model.module.weight.double().norm():.12f}")
    dist.barrier()


def say(message):
    if dist.get_rank() == 0:
        print(message, flush=True)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(*sys.argv[1:])
    # The model is gone by now. One that outlives its process group can deadlock PyTorch as it is freed.
    dist.destroy_process_group()
