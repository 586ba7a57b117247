"""A tiny real tokenizer with a chat template, a scripted policy over it, and tasks for the built-in agent."""

import hashlib
import json
import re
import urllib.request
from pathlib import Path

from rollcage import Generation

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
PAD, START, END = 256, 257, 258
VOCAB_SIZE = 259
CONTEXT = 4096
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def write_model(folder: Path) -> Path:
    """A token for each byte. `transformers` can load it too."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in printable]
    vocab = {chr(byte if byte in printable else 256 + hidden.index(byte)): byte for byte in range(256)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    files = {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": PAD + at, "content": text, **flags} for at, text in enumerate(SPECIAL)],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocab, "merges": []},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
            "chat_template": TEMPLATE,
        },
        "generation_config.json": {"eos_token_id": [END]},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def text_of(ids) -> str:
    return b"".join(bytes([i]) if i < PAD else SPECIAL[i - PAD].encode() for i in ids).decode(errors="replace")


def true_logprob(context, token) -> float:
    """A function of the whole context, so a logprob in the wrong place shows. It is exact in float32."""
    digest = hashlib.sha256(repr(([int(i) for i in context], int(token))).encode()).digest()
    return -(1 + int.from_bytes(digest[:2], "big")) / 2**14


def assert_exact(prompt_ids, response_ids, mask, logprobs):
    """Each trained token has the scripted policy's logprob for its whole context, and the others 0."""
    prompt, response = list(prompt_ids), list(response_ids)
    assert any(mask), "nothing is trained"
    assert len(mask) == len(response)
    expected = [true_logprob(prompt + response[:at], token) if mask[at] else 0 for at, token in enumerate(response)]
    assert list(logprobs) == expected


class Policy:
    """For "Make the file NAME." it runs one command, and then says "Done.".

    For the name `coin`, every second episode makes the wrong file. `requests` holds what it was asked.
    """

    def __init__(self):
        self.requests = []
        self._flips = 0

    def reply(self, prompt: str) -> str:
        last = prompt.split("<|im_start|>user\n")[-1]
        if not (asked := re.match(r"Make the file (\w+)\.", last)):
            return "Done."
        self._flips += asked[1] == "coin"
        return f"```bash\ntouch {'edge' if asked[1] == 'coin' and self._flips % 2 == 0 else asked[1]}\n```"

    def sample(self, prompt_ids, max_tokens):
        """Gives ids and logprobs. A prompt that ends inside a reply gets the rest of it."""
        prompt = [int(i) for i in prompt_ids]
        start = len(prompt) - prompt[::-1].index(START) + len("assistant\n")
        whole = [*self.reply(text_of(prompt[:start])).encode(), END]
        ids = whole[len(prompt) - start :][:max_tokens]
        return ids, [true_logprob(prompt + ids[:at], token) for at, token in enumerate(ids)]

    async def generate(self, request):
        self.requests.append(request)
        return Generation(*self.sample(request.prompt_ids, request.max_tokens))


def task(name="done", **fields):
    """The policy earns 1, or for `coin` 1 and 0 in turn. `setup="exit 1"` gives no reward."""
    grader = {"kind": "command", "command": f"test -f {name}"}
    return {"id": name, "prompt": f"Make the file {name}.", "grader": grader, **fields}


def ask(session):
    """One model call of an agent that runs in the test itself."""
    body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]}).encode()
    with urllib.request.urlopen(f"{session.base_url}/chat/completions", body) as reply:
        return json.load(reply)


_AGENT_OPENING = r"""cat > /tmp/agent.mjs <<'END_OF_AGENT'
import { execSync } from "node:child_process";
import { readFileSync } from "node:fs";
const { task, gateway_url } = JSON.parse(Buffer.from(readFileSync(0, "utf8"), "base64"));
async function say(messages, content) {
  messages.push({ role: "user", content });
  const reply = await fetch(gateway_url + "/chat/completions", { method: "POST", body: JSON.stringify({ messages }) });
  messages.push((await reply.json()).choices[0].message);
  return messages.at(-1).content;
}
const main = [];
"""


def node_agent(code: str) -> str:
    """Shell text for an agent that runs this JavaScript. It has `task`, `main` and `say(messages, content)`."""
    return _AGENT_OPENING + code + "END_OF_AGENT\n/rollcage/bin/node /tmp/agent.mjs"


# An agent whose episode has two rows: the main one, and a longer conversation of its own.
TWO_ROW_AGENT = node_agent(r"""execSync((await say(main, task)).split("\n")[1]);
await say([], "Make the file with_a_name_that_is_longer_than_the_main_row.");
await say(main, "It ran.");
""")
