"""Run a program as one rank, and fail if it ends its process group in a way that hangs or aborts now and then.

A model that outlives the group stops Gloo with the GIL held, while a thread of Gloo's may be waiting for the GIL.
A group that outlives `destroy_process_group()` leaves those threads running while Python exits.
"""

import gc
import runpy
import sys
import weakref

import torch

destroy, groups = torch.distributed.destroy_process_group, []


def checked_destroy():
    models = [each for each in gc.get_objects() if type(each) is torch.nn.parallel.DistributedDataParallel]
    assert not models, "a model outlives its process group"
    groups.append(weakref.ref(torch.distributed.group.WORLD))
    destroy()


if __name__ == "__main__":
    torch.distributed.destroy_process_group = checked_destroy
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    assert [group() for group in groups] == [None], "the process group is still alive"
