"""Seeds that differ for each call, and are the same when the run is repeated."""

import hashlib
from collections import Counter
from collections.abc import Sequence


class Seeds:
    """From the prompt and how often it has come, so that the order in which sandboxes call changes nothing."""

    def __init__(self) -> None:
        self._batch = ""
        self._asked: Counter[bytes] = Counter()

    def begin(self, batch: str) -> None:
        """`batch` names the calls that follow. Once left, a name must not be used again."""
        if batch != self._batch:
            self._batch = batch
            self._asked.clear()

    def draw(self, prompt_ids: Sequence[int]) -> int:
        prompt = hashlib.sha256(repr(prompt_ids).encode()).digest()
        self._asked[prompt] += 1
        digest = hashlib.sha256(prompt + f"{self._batch} {self._asked[prompt]}".encode()).digest()
        return int.from_bytes(digest[:7], "big")
