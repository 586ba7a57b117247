"""Scores an exported row as a trainer would: one float32 pass over its ids and files, with nothing of Rollcage's.

The request comes as JSON on standard input. It also gives the processor's own ids for the two prompts.
"""

import json
import sys

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.image_utils import load_image


@torch.no_grad()
def logprobs(model, processor, row, images):
    ids, length = torch.tensor(row["prompt_ids"] + row["response_ids"]), len(row["response_ids"])
    pixels = processor.image_processor([images], return_tensors="pt")
    logits = model(ids[None, :-1], **pixels, logits_to_keep=length).logits[0] / row["sampling"]["temperature"]
    return logits.log_softmax(-1).gather(1, ids[-length:, None])[:, 0].tolist()


def main(folder, size, questions, row, files):
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(folder, size=size)
    images = [load_image(each) for each in files]
    first, second = ({"role": "user", "content": [{"type": "image"}, {"type": "text", "text": q}]} for q in questions)

    def prompt(messages, images):
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        return processor(text=text, images=images)["input_ids"][0]

    return {
        "exported": logprobs(model, processor, row, images),
        "swapped": logprobs(model, processor, row, images[::-1]),
        "prompts": [
            prompt([first], images[:1]),
            prompt([first, {"role": "assistant", "content": "A"}, second], images),
        ],
        "runs": [processor(text=processor.image_token, images=[each])["input_ids"][0] for each in images],
        "text": processor.decode([token for token, bit in zip(row["response_ids"], row["response_mask"]) if bit]),
    }


print(json.dumps(main(**json.load(sys.stdin))))
