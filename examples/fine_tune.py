"""Fine-tune a chat model on the assistant's turns, in packed rows. Run it again to go on from its last checkpoint.

pip install 'transformers[torch]'
python examples/fine_tune.py Qwen/Qwen2.5-0.5B-Instruct chats.jsonl

Each line has "messages", which may call tools, and optionally "tools". `torchrun` starts it on several ranks.
"""

import argparse
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import aioiter
from aioiter.torch import Loader, plug_into


def assistant_spans(render, messages):
    """Where the assistant's turns lie in the rendered chat. Few templates mark them, but each is what its turn adds."""
    text = render(messages)
    for at, message in enumerate(messages):
        if message["role"] == "assistant":
            before, after = render(messages[:at], add_generation_prompt=True), render(messages[: at + 1])
            if not (text.startswith(before) and text.startswith(after)):
                raise ValueError("the template rewrites earlier turns, so mark the assistant's with {% generation %}")
            yield len(before), len(after)


def tokenise(tokenizer, chat):
    render = partial(tokenizer.apply_chat_template, tools=chat.get("tools"), tokenize=False)
    silent = [{"role": message["role"], "content": message.get("content") or ""} for message in chat["messages"]]
    if any(message.get("tool_calls") for message in chat["messages"]) and render(silent) == render(chat["messages"]):
        raise ValueError("this model's template leaves tool calls out, so it would learn to say nothing in their place")
    if "endgeneration" in tokenizer.get_chat_template(tools=chat.get("tools")):
        return render(chat["messages"], tokenize=True, return_dict=True, return_assistant_tokens_mask=True)
    spans = list(assistant_spans(render, chat["messages"]))
    tokens = tokenizer(render(chat["messages"]), add_special_tokens=False, return_offsets_mapping=True)
    mask = [any(start < last <= end for start, end in spans) for _, last in tokens["offset_mapping"]]
    return {"input_ids": tokens["input_ids"], "assistant_masks": mask}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on the hub, or a folder")
    parser.add_argument("chats", help="whatever aioiter.dataset opens")
    parser.add_argument("--output", default="fine-tuned")
    parser.add_argument("--length", type=int, default=1024, help="the tokens in a row")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--rate", type=float, default=2e-5)
    parser.add_argument("--save-steps", type=int, default=100)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    chats = aioiter.dataset(options.chats).map(partial(tokenise, tokenizer))
    rows = chats.pack(options.length, whole=True, too_long="truncate")

    arguments = TrainingArguments(
        options.output,
        num_train_epochs=options.epochs,
        learning_rate=options.rate,
        save_steps=options.save_steps,
        save_total_limit=2,
        logging_steps=5,
        use_cpu=not torch.accelerator.is_available(),  # Without this, ranks on CPUs would each train on every row.
        use_cache=False,  # With a cache, Transformers lets the chats of a row attend to each other.
    )
    trainer = Trainer(AutoModelForCausalLM.from_pretrained(options.model), arguments, processing_class=tokenizer)
    plug_into(trainer, Loader(rows, options.batch_size, shuffle=True))
    trainer.train(resume_from_checkpoint=get_last_checkpoint(options.output))
    trainer.save_model()


if __name__ == "__main__":
    main()
