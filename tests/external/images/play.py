"""A trainer with SmolVLM behind the shim. It plays one episode, with an image in the task and one in a later turn.

The request comes as JSON on standard input.
"""

import base64
import io
import json
import sys

import torch
from PIL import ExifTags, Image, ImageDraw
from rollcage import EngineServer, Generation, LocalServer, decode_image
from sampling import sample
from transformers import AutoModelForImageTextToText, AutoProcessor, DynamicCache

AGENT = r"""cat > /tmp/agent.mjs <<'END_OF_AGENT'
import { readFileSync } from "node:fs";
const { messages, gateway_url } = JSON.parse(Buffer.from(readFileSync(0, "utf8"), "base64"));
async function ask() {
  const reply = await fetch(gateway_url + "/chat/completions", { method: "POST", body: JSON.stringify({ messages }) });
  messages.push((await reply.json()).choices[0].message);
}
await ask();
const image_url = { url: `data:image/jpeg;base64,${readFileSync("photo.jpg", "base64")}` };
const text = readFileSync("question.txt", "utf8");
messages.push({ role: "user", content: [{ type: "image_url", image_url }, { type: "text", text }] });
await ask();
END_OF_AGENT
/rollcage/bin/node /tmp/agent.mjs"""


def drawing(shape, colour, kind, **options):
    image, file = Image.new("RGB", (640, 320), "white"), io.BytesIO()
    getattr(ImageDraw.Draw(image), shape)((60, 40, 300, 280), fill=colour)
    image.save(file, kind, **options)
    return base64.b64encode(file.getvalue()).decode()


def task_of(questions):
    """The second image is stored on its side, as by a camera, so its tiles lie in a column and not in a row."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    first, second = drawing("ellipse", "red", "PNG"), drawing("rectangle", "blue", "JPEG", exif=exif)
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{first}"}}
    return {
        "id": "shapes",
        "prompt": [{"role": "user", "content": [image, {"type": "text", "text": questions[0]}]}],
        "files": {"photo.txt": second, "question.txt": questions[1]},
        "setup": "base64 -d photo.txt > photo.jpg",
        "grader": {"kind": "command", "command": "true"},
    }


def engine_of(model, processor):
    def generate(request):
        images = [decode_image(each) for each in request.images]
        runs = (processor(text=processor.image_token, images=[each])["input_ids"][0] for each in images)
        prompt = [
            each
            for token in request.prompt_ids
            for each in (next(runs) if token == processor.image_token_id else [token])
        ]
        pixels = processor.image_processor([images], return_tensors="pt")
        ids, logprobs = sample(model, request, prompt, DynamicCache(), **pixels)
        return Generation(ids, logprobs, aborted=request.interrupted, prompt_ids=prompt)

    return generate


def play(folder, store, size, questions):
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    generate = engine_of(model, AutoProcessor.from_pretrained(folder, size=size))
    card = {"context_length": 2048, "logprobs_mode": "tempered_logprobs", "salts_cache": True, "takes_images": True}
    with (
        EngineServer(generate, **card) as shim,
        LocalServer(
            model=folder, store=store, engine=shim, engine_timeout=900, agent_command=AGENT, retries=0
        ) as server,
    ):
        [group] = server.client().rollout([task_of(questions)], n=1, sampling={"temperature": 0.7, "max_tokens": 32})
    [episode] = group.episodes
    assert episode.reward == 1, episode.detail
    return [base64.b64encode(image.data).decode() for row in episode.trajectories for image in row.images]


print(json.dumps(play(**json.load(sys.stdin))))
