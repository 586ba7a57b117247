"""`check_logprobs` at each step of a trainer whose adapter starts the server."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from .client import AsyncClient
from .gap import Recorded, check_logprobs


class StepCheck:
    def __init__(self, client: AsyncClient, *, temperature: float, quantized: bool) -> None:
        self._client, self._temperature, self._quantized = client, temperature, quantized
        self.has_run = False
        """Until it has, a mode that computes no logprobs before its update must be made to."""

    def __call__(
        self,
        rows: Sequence[Recorded | None],
        logprobs: Iterable[Any],
        masks: Iterable[Any],
        *,
        step: int,
        align: Literal["start", "end"] = "start",
    ) -> dict[str, float]:
        """Gives metrics. A placeholder's row is None. Steps count from 1, and a version is the last step taken."""
        lines = [line for line in zip(rows, logprobs, masks, strict=True) if line[0] is not None]
        real = [row for row in rows if row is not None]
        # An asynchronous run can resume with the batches of older weights, which were saved with its checkpoint.
        versions = [span["version"] for row in real for span in row.get("version_spans", [])]
        is_stale = bool(versions) and all(isinstance(each, int) and each < step - 1 for each in versions)
        check = check_logprobs(
            real,
            [scored for _, scored, _ in lines],
            [mask for _, _, mask in lines],
            align=align,
            temperature=self._temperature,
            version=step - 1,
            updated=self.has_run or is_stale,
            stop=not self.has_run,
            quantized=self._quantized,
            client=self._client,
        )
        # A batch with no trained token changes no weights.
        self.has_run |= check.tokens > 0
        return {"rollcage/logprob_gap_mean": check.mean, "rollcage/logprob_gap_max": check.largest}
