"""The limit for the image races: a process on each core that does nothing but decode JPEGs from memory."""

import multiprocessing
import os

import numpy as np
import simplejpeg
from harness import main

import aioiter

BATCH = 64


def decode_for_ever(jpegs, done):
    scratch = np.empty(1 << 20, np.uint8)
    while True:
        for at in range(0, len(jpegs), BATCH):
            for jpeg in jpegs[at : at + BATCH]:
                simplejpeg.decode_jpeg(jpeg, buffer=scratch)
            done.release()


def run(data, name):
    jpegs = [sample.data for sample in aioiter.RecordReader(f"{data}/{name}.rec").__getitems__(range(7 * BATCH))]
    context = multiprocessing.get_context("fork")
    done = context.Semaphore(0)
    for _ in os.sched_getaffinity(0):
        context.Process(target=decode_for_ever, args=(jpegs, done)).start()
    while done.acquire():
        yield [0] * BATCH


main({"faces": lambda data: run(data, "faces"), "photos": lambda data: run(data, "photos")})
