"""A tiny Qwen2-VL with random weights, and its real processor. verl and SkyRL train that family."""

import base64
import io
import json

import numpy as np
import torch
import transformers
from PIL import Image
from support import END, PAD, VOCAB_SIZE, node_agent, write_model

VISION_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
VISION_START, VISION_END, IMAGE, VIDEO = range(VOCAB_SIZE, VOCAB_SIZE + 4)
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def write_vision_model(folder, **text_config):
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_model(folder))
    tokenizer.add_tokens(VISION_TOKENS, special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    images = transformers.Qwen2VLImageProcessor()
    videos = transformers.Qwen2VLVideoProcessor()
    transformers.Qwen2VLProcessor(images, tokenizer, videos, chat_template=TEMPLATE).save_pretrained(folder)
    config = transformers.Qwen2VLConfig(
        text_config={
            "vocab_size": VIDEO + 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]},
            "initializer_range": 0.4,
            "bos_token_id": PAD,
            "eos_token_id": END,
            **text_config,
        },
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "initializer_range": 0.2},
        vision_start_token_id=VISION_START,
        vision_end_token_id=VISION_END,
        image_token_id=IMAGE,
        video_token_id=VIDEO,
    )
    torch.manual_seed(0)
    transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(folder)
    return str(folder)


def png(seed, width, height):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def data_url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


FIRST, SECOND = png(1, 84, 56), png(2, 56, 140)

# The main row has both images, and a second row has none. A task with an image of its own gets one call.
LOOKING_AGENT = node_agent(f"""const [first, second] = {json.dumps([data_url(FIRST), data_url(SECOND)])};
const showing = (text, url) => [{{ type: "text", text }}, {{ type: "image_url", image_url: {{ url }} }}];
const own = process.env.ROLLCAGE_IMAGE_FILES;
if (own) await say(main, showing("Find x.", "data:image/png;base64," + readFileSync(own, "base64")));
else {{
  execSync((await say(main, showing(task, first))).split("\\n")[1]);
  await say([], "Anything else?");
  await say(main, showing("It ran.", second));
}}
""")


class Seeing:
    """An engine's side: it expands each placeholder itself, and scores a scripted reply with the real model."""

    def __init__(self, folder):
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(folder)

    def expand(self, prompt_ids, images, **processor_args):
        """Gives the ids and the model's other inputs."""
        assert prompt_ids.count(IMAGE) == len(images), "each image needs one placeholder"
        text = self.processor.tokenizer.decode(prompt_ids)
        inputs = self.processor(text=[text], images=images or None, return_tensors="pt", **processor_args)
        return inputs["input_ids"][0].tolist(), {k: inputs[k] for k in ("pixel_values", "image_grid_thw") if images}

    def score(self, ids, temperature=1, **inputs):
        """The logprob of each id but the first."""
        ids = torch.tensor([ids])
        self.model.model.rope_deltas = None
        with torch.no_grad():
            logits = self.model(ids, mm_token_type_ids=(ids == IMAGE).long(), **inputs).logits
        return (logits[0, :-1] / temperature).log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].tolist()

    def sample(self, policy, prompt_ids, images, max_tokens, temperature, **processor_args):
        """Gives the expanded prompt, the reply's ids and their logprobs."""
        prompt, inputs = self.expand(prompt_ids, images, **processor_args)
        ids, _ = policy.sample([token for token in prompt if token < VOCAB_SIZE], max_tokens)
        return prompt, ids, self.score(prompt + ids, temperature, **inputs)[-len(ids) :]
