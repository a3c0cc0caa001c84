import contextlib
import http.client
import itertools
import json
import os
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import aioiter
from aioiter import write_idx
from tests.support.files import GOLDEN, content, numbered
from tests.support.running import (
    CHECKED_RANK,
    ROOT,
    effort,
    eventually,
    free_port,
    linux_only,
    need,
    output_of,
    python,
    torchrun,
)

EXAMPLES, FASHION = ROOT / "examples", Path("/usr/share/datasets/fashion-mnist")


def quickstart(*arguments, **options):
    return python(EXAMPLES / "quickstart.py", *arguments, **options).stdout


def test_quickstart_finds_data_or_makes_some(tmp_path):
    output = quickstart(cwd=tmp_path)
    assert "each of the 1,000 samples once" in output
    numbered(tmp_path / "mine.rec", 256)
    output = quickstart(cwd=tmp_path)
    assert "each of the 256 samples once" in output


def test_quickstart_takes_every_format_and_a_url(tmp_path, bucket):
    need("pycurl", "cloud")
    for name in "images.rec", "ours.tar", "ours.tfrecord":
        shutil.copy(GOLDEN / name, bucket.folder)
    (tmp_path / "photos/cats").mkdir(parents=True)
    shutil.copy(GOLDEN / "turned.jpg", tmp_path / "photos/cats")
    (tmp_path / "a.lst").write_text("0\t1\tphotos/cats/turned.jpg\n")
    names = f"{bucket.url}/images.rec?token=secret", "bucket/*.tar", "bucket/ours.tfrecord", "photos", "a.lst"
    outputs = [quickstart(name, cwd=tmp_path) for name in names]
    assert ["samples once" in output and "secret" not in output for output in outputs] == [True] * 5


def test_quickstart_takes_tables_and_their_splits(tmp_path):
    need("pyarrow", "parquet")
    for split, count in ("train", 200), ("test", 30):
        rows = [{"text": "a", "tokens": [1] * (at % 3), "about": {"at": at}} for at in range(count)]
        aioiter.write(rows, tmp_path / f"{split}.parquet")
    output = quickstart(tmp_path, "--split=test", "--columns=tokens,about")
    assert "each of the 30 samples once" in output and re.findall(r"batch\['(\w+)", output) == ["tokens", "about"]
    assert "each of the 230 samples once" in quickstart("train.parquet", "test.parquet", cwd=tmp_path)


def test_training_on_small_data(tmp_path):
    for name, count in ("train", 1000), ("t10k", 130):
        labels = np.arange(count) % 10
        write_idx(tmp_path / f"{name}-images-idx3-ubyte.gz", 255 * np.eye(10, dtype=np.uint8)[labels].reshape(-1, 2, 5))
        write_idx(tmp_path / f"{name}-labels-idx1-ubyte.gz", labels.astype(np.uint8))
    assert python(EXAMPLES / "train_fashion_mnist.py", tmp_path).stdout.endswith("100.0% of 130 test images\n")


@pytest.mark.skipif(not FASHION.exists(), reason="it needs Fashion-MNIST: apt install dataset-fashion-mnist")
def test_training_on_fashion_mnist():
    last = python(EXAMPLES / "train_fashion_mnist.py", FASHION).stdout.splitlines()[-1]
    assert last.endswith("of 10000 test images") and float(last.split()[2].rstrip("%")) > 80


def test_remote_mount(mount, remote, tmp_path):
    numbered(remote / "train.rec", 600)
    output = python(EXAMPLES / "remote_mount.py", mount(30).path / "train.rec", tmp_path / "cache", 0.05).stdout
    assert "still to come" in output and "1200 samples in two epochs" in output


@linux_only
def test_the_service_answers_each_patient_and_sound_request(rec):
    for module, extra in ("fastapi", "test"), ("cv2", "image"):
        need(module, extra)
    import cv2

    colours = {
        name: cv2.imencode(".png", np.full((9, 9, 3), bgr, np.uint8))[1].tobytes()
        for name, bgr in [("red", (0, 0, 9)), ("blue", (9, 0, 0))]
    }
    uploads, port, answers = [*colours.items(), ("bad", b"junk")], free_port(), []

    sent, is_ending = [], threading.Event()

    def call(method, path, body=None, timeout=60):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def is_up():
        with contextlib.suppress(OSError):
            return call("GET", "/health")[0] == 200

    def client(number):
        for turn in itertools.count(number):
            kind, body = uploads[turn % 3]
            try:
                if turn % 7 == 0:  # This one hangs up, in the middle of its upload or after it.
                    with socket.create_connection(("127.0.0.1", port)) as raw:
                        raw.sendall(
                            b"POST /classify HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s"
                            % (len(body) + turn % 2, body)
                        )
                    continue
                if turn % 11 == 0:  # This one gives up before the model is done.
                    with contextlib.suppress(TimeoutError):
                        call("POST", "/classify", body, timeout=0.003)
                    continue
                status, answer = call("POST", "/classify", body)
            except ConnectionError:
                assert is_ending.is_set()  # Only then may the server not accept it.
                return
            finally:
                sent.append(turn)
            answers.append((kind, json.loads(answer).get("class", "bad"), status))

    command = [
        sys.executable,
        "-W",
        "error",
        "-m",
        "uvicorn",
        "--app-dir",
        EXAMPLES,
        "--port",
        str(port),
        "service:app",
    ]
    with open(log := rec.with_name("log"), "w") as file, ThreadPoolExecutor(24) as clients:
        server = subprocess.Popen(command, env=os.environ | {"DATA": str(rec)}, stdout=file, stderr=file)
        try:
            eventually(is_up, 60)
            assert call("GET", "/samples/7") == (200, content(7)) and call("GET", "/samples/777")[0] == 404
            assert sorted(
                key for line in call("GET", "/labels")[1].splitlines() for key in json.loads(line)["keys"]
            ) == list(range(100))
            running = [clients.submit(client, number) for number in range(24)]
            wanted = effort(quick=1500, thorough=10_000)
            eventually(lambda: len(sent) > wanted or any(each.done() for each in running), 200)
            is_ending.set()
            server.terminate()
            assert server.wait(30) in (0, -signal.SIGTERM)
        finally:
            server.kill()
            server.wait()
    assert [each.result() for each in running] == [None] * 24
    assert set(answers) == {("red", "red", 200), ("blue", "blue", 200), ("bad", "bad", 422)}
    assert "Traceback" not in (said := log.read_text()) and "shutdown complete" in said
    assert said.count('"POST /classify') >= len(answers)


@linux_only
def test_a_language_model_that_is_killed_on_two_ranks_resumes_on_three(tmp_path, bucket):
    for module in "transformers", "pyarrow":
        need(module, "frameworks")
    rng = np.random.default_rng(0)
    for corpus, count in ("web", 700), ("books", 300):
        texts = [
            " ".join(rng.choice(["the", "cat", "sat", "on", "a", corpus], rng.integers(1, 40))) for _ in range(count)
        ]
        aioiter.write(
            [{"text": text, "score": rng.random()} for text in texts],
            bucket.folder / corpus / "%d.parquet",
            shard_bytes=20_000,
        )
    example = EXAMPLES / "train_language_model.py"
    python(example, "prepare", f"{bucket.url}/web/{{0..1}}.parquet", f"{bucket.url}/books/0.parquet", cwd=tmp_path)

    with torchrun(example, "train", ranks=2, cwd=tmp_path):
        eventually((tmp_path / "checkpoint.pt").exists, 200)
    first, last = output_of(torchrun(CHECKED_RANK, example, "train", ranks=3, cwd=tmp_path)).splitlines()
    steps, rows, once = map(int, re.findall(r"\d+", f"{first} {last}"))
    assert 0 < steps * 2 * 4 < rows == once


def test_metric_learning():
    need("cv2", "image")
    sizes, before, after = python(ROOT / "examples/metric_learning.py").stdout.splitlines()
    assert sizes == "40 people, 360 images to train on and 120 held out"
    assert float(before.split()[1][:-1]) < 60 < 90 < float(after.split()[1][:-1])


CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }} BEGIN{{ message.content or '' }}"
    "{% for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %} end END{% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def tiny_chat_model(folder, *, marks_turns):
    import tokenizers
    import transformers

    words = ["?", "user", "assistant", "tool", "end", "add", "name", "arguments", "numbers", *map(str, range(20))]
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "?"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = CHAT_TEMPLATE.replace("BEGIN", "").replace("END", "")
    if marks_turns:
        turn = CHAT_TEMPLATE.partition("BEGIN")[2].partition("END")[0]
        marked = f"{{% if message.role == 'assistant' %}}{{% generation %}}{turn}{{% endgeneration %}}"
        template = CHAT_TEMPLATE.replace(f"BEGIN{turn}END", f"{marked}{{% else %}}{turn}{{% endif %}}")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=template)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    return tokenizer


def chat(one, other):
    call = {"type": "function", "function": {"name": "add", "arguments": {"numbers": [one, other]}}}
    turns = [
        ("user", f"add {one} {other}"),
        ("assistant", None),
        ("tool", str(one + other)),
        ("assistant", str(one + other)),
    ]
    return {
        "messages": [{"role": role, **({"content": text} if text else {"tool_calls": [call]})} for role, text in turns]
    }


@pytest.mark.filterwarnings("ignore")
def test_fine_tuning_learns_the_assistants_turns_and_resumes(tmp_path, monkeypatch):
    need("transformers", "frameworks")
    example = runpy.run_path(str(EXAMPLES / "fine_tune.py"))
    for marks_turns in True, False:
        tokenizer = tiny_chat_model(tmp_path / "model", marks_turns=marks_turns)
        row = example["tokenise"](tokenizer, chat(1, 2))
        learnt = tokenizer.decode(list(itertools.compress(row["input_ids"], row["assistant_masks"])))
        assert learnt.replace("? ", "") == "name add arguments numbers 1 2 end 3 end"

    aioiter.write([chat(one, other) for one in range(10) for other in range(8)], tmp_path / "chats.jsonl")
    options = ["--length=80", "--epochs=2", "--rate=0.01", "--save-steps=15"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["fine_tune.py", "model", "chats.jsonl", *options])

    def losses():
        example["main"]()
        last = max(tmp_path.glob("fine-tuned/checkpoint-*"))
        log = json.loads((last / "trainer_state.json").read_text())["log_history"]
        shutil.rmtree(last)
        return [entry["loss"] for entry in log]

    unbroken = losses()
    assert unbroken[-1] < 0.6 * unbroken[0]
    assert losses() == pytest.approx(unbroken, 1e-4)  # This run goes on from the checkpoint before the last.
