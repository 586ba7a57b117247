"""What transformers makes of a conversation. The request comes as JSON on standard input."""

import json
import shutil
import sys
from pathlib import Path

import tiktoken
from tiktoken.load import load_tiktoken_bpe
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.utils.chat_template_utils import render_jinja_template


def convert(ranks, pattern, specials):
    """Converting takes seconds, so each vocabulary is kept."""
    kept = Path(f"{ranks}.{sum(pattern.encode())}.json")
    if not kept.exists():
        kept.write_text(
            TikTokenConverter(vocab_file=ranks, pattern=pattern, extra_special_tokens=[]).converted().to_str()
        )
    tokenizer = Tokenizer.from_file(str(kept))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def build(folder, ranks, pattern, specials, template, bos, eos, as_tiktoken=False):
    tokenizer = convert(ranks, pattern, specials)
    tokenizer.save(f"{folder}/{'reference' if as_tiktoken else 'tokenizer'}.json")
    config = {"bos_token": bos, "eos_token": eos}
    if as_tiktoken:
        shutil.copy(ranks, f"{folder}/tiktoken.model")
        config["auto_map"] = {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}
        config["added_tokens_decoder"] = {tokenizer.token_to_id(each): {"content": each} for each in specials}
    Path(f"{folder}/tokenizer_config.json").write_text(json.dumps(config))
    shutil.copy(template, f"{folder}/chat_template.jinja")


def prompts(folder, requests, arguments_as_text=False):
    folder = Path(folder)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(next(folder.glob("reference.json"), folder / "tokenizer.json")),
        chat_template=(folder / "chat_template.jinja").read_text(),
        bos_token=config["bos_token"],
        eos_token=config["eos_token"],
    )
    rendered = []
    for request in map(json.loads, requests):
        for call in (call for message in request["messages"] for call in message.get("tool_calls", [])):
            if not arguments_as_text:
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        options = {"tools": request.get("tools"), **request.get("chat_template_kwargs", {})}
        rendered.append(
            tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, return_dict=False, **options)
        )
    return rendered


def texts(templates, contexts):
    def render(path, context):
        variables = json.loads(context)
        try:
            conversations = [variables.pop("messages")]
            return render_jinja_template(conversations, chat_template=Path(path).read_text(), **variables)[0][0]
        except Exception:
            return None

    return [[render(path, context) for context in contexts] for path in templates]


def tiktoken_ids(ranks, pattern, text):
    return tiktoken.Encoding(
        "test", pat_str=pattern, mergeable_ranks=load_tiktoken_bpe(ranks), special_tokens={}
    ).encode(text)


jobs = {job.__name__: job for job in [build, prompts, texts, tiktoken_ids]}
print(json.dumps(jobs[sys.argv[1]](**json.load(sys.stdin))))
