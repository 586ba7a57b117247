"""Small shell tasks. Held-out ones have other wordings, file names and words than the training ones."""

import random
from typing import Any, NamedTuple


class Kind(NamedTuple):
    wordings: list[str]
    """The last is held out."""
    files: dict[str, str]
    check: str
    solution: str


KINDS = {
    "write": Kind(
        [
            "Write the word {word} to the file {a}.",
            "Put the word {word} in {a}.",
            "Save the word {word} in a file called {a}.",
        ],
        {},
        'test "$(cat {a})" = {word}',
        "echo {word} > {a}",
    ),
    "mkdir": Kind(
        ["Create a directory named {word}.", "Make a new folder, {word}.", "Add a directory called {word}."],
        {},
        "test -d {word}",
        "mkdir {word}",
    ),
    "touch": Kind(
        ["Create an empty file named {a}.", "Make {a}, with nothing in it.", "Add an empty file called {a}."],
        {},
        "test -f {a} && test ! -s {a}",
        "touch {a}",
    ),
    "delete": Kind(
        ["Delete the file {a}.", "Get rid of {a}.", "Remove the file called {a}."],
        {"{a}": "old\n", "{b}": "keep\n"},
        "test ! -e {a} && test -s {b}",
        "rm {a}",
    ),
    "rename": Kind(
        ["Rename {a} to {b}.", "Move the file {a} to {b}.", "Change the name of {a} to {b}."],
        {"{a}": "{word}\n"},
        'test ! -e {a} && test "$(cat {b})" = {word}',
        "mv {a} {b}",
    ),
    "copy": Kind(
        ["Copy {a} to {b}.", "Duplicate the file {a} as {b}.", "Make a copy of {a} called {b}."],
        {"{a}": "{word}\n"},
        'test "$(cat {a})" = {word} && cmp {a} {b}',
        "cp {a} {b}",
    ),
}

TRAIN_WORDS = """apple river stone cloud tiger paper music green table horse light ocean bread chair dream field glass
house lemon money night piano queen radio sugar train voice water youth zebra""".split()
HELD_OUT_WORDS = (
    "anchor basket candle desert engine forest garden hammer island jacket kitten ladder meadow needle".split()
)


def shell_tasks(count: int, seed: int, held_out: bool) -> list[dict[str, Any]]:
    rng = random.Random(seed)
    tasks = []
    for at in range(count):
        name, kind = list(KINDS.items())[at % len(KINDS)]
        word, a, b = rng.sample(HELD_OUT_WORDS if held_out else TRAIN_WORDS, 3)
        values = {"word": word, "a": f"{a}.txt", "b": f"{b}.txt"}
        wording = kind.wordings[-1] if held_out else rng.choice(kind.wordings[:-1])
        tasks.append(
            {
                "id": f"{'held-out' if held_out else 'train'}-{name}-{at}",
                "prompt": wording.format(**values),
                "files": {path.format(**values): text.format(**values) for path, text in kind.files.items()},
                "solution": kind.solution.format(**values),
                "grader": {"kind": "command", "command": kind.check.format(**values), "timeout_s": 10},
            }
        )
    return tasks
