"""Has transformers write replies, and read them. The request comes as JSON on standard input."""

import ast
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from transformers.utils.chat_parsing import parse_response
from transformers.utils.chat_template_utils import render_jinja_template

THINKING = [{}, *({"enable_thinking": on, "thinking": on} for on in (True, False))]


def render(template, messages, **variables):
    try:
        return render_jinja_template([messages], chat_template=template, **variables)[0][0]
    except Exception:
        return ""


def written(template, shapes, tags, variables):
    """A prompt and the history with its reply: the one that shows most, and then one that extends its prompt."""
    best = (0, False), None
    for user, reply, *results in shapes:
        for thinking in THINKING:
            prompt = render(template, [user], add_generation_prompt=True, **variables, **thinking)
            for rest in ([reply], [reply, *results]):
                whole = render(template, [user, *rest], **variables, **thinking)
                merit = sum(tag in whole for tag in tags), whole.startswith(prompt)
                if prompt and merit[0] and merit > best[0]:
                    best = merit, {"prompt": prompt, "whole": whole}
                if best[0] == (len(tags), True):
                    return best[1]
        if best[0][0] == len(tags):
            break
    return best[1]


def write(templates, cases, variables):
    """The first case has a call. A template that does not show it is spared the others that have one."""

    def histories(source):
        shows_calls = written(source, cases[0]["shapes"], cases[0]["tags"], variables)
        return [
            written(source, **case, variables=variables)
            if shows_calls or "tool_calls" not in case["shapes"][0][1]
            else None
            for case in cases
        ]

    return [histories(Path(path).read_text()) for path in templates]


def response_templates(utils, templates):
    """What TRL gives each chat template, and its name there. TRL's imports need PyTorch, so they are left out."""
    module = ast.parse(Path(utils).read_text().replace(' / "chat_templates"', ""))
    module.body = [
        node
        for node in module.body
        if not (isinstance(node, ast.ImportFrom) and node.level) and ast.unparse(node) != "import torch"
    ]
    trl = {"__file__": utils}
    exec(compile(module, utils, "exec"), trl)

    def given(path):
        try:
            template = trl["add_response_schema"](SimpleNamespace(chat_template=Path(path).read_text()))
        except ValueError:
            return None
        name = next(name for name, value in trl.items() if value is template.response_template)
        return {"name": name.removesuffix("_template"), "spec": template.response_template}

    return [given(path) for path in templates]


def read(replies, tools):
    def message(spec, prompt, sample):
        # A history can lack the opener of reasoning that ends the anchor, and then all of the prompt would be parsed.
        is_anchored = "start_anchor_pattern" in spec or spec["start_anchor"] in prompt
        try:
            return parse_response(sample, spec, prefix=prompt if is_anchored else "", tools=tools)
        except ValueError:
            return None

    return [message(**reply) for reply in replies]


jobs = {job.__name__: job for job in [write, response_templates, read]}
print(json.dumps(jobs[sys.argv[1]](**json.load(sys.stdin))))
