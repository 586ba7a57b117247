"""Lines the trainer's arrays up with the rows', and gives what is known of each trained token."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._gap_types import Part, Recorded
from .types import Version

Array = Any
UNNAMED = (None, "unannounced")
TEMPERED = ("tempered_logprobs", "processed_logprobs")
# An engine's stand-in for a chance of 0, or a trainer's, must not swamp a mean.
FLOOR = -100.0
# A step can train 100 million tokens, and so many prove no more.
MOST_JUDGED = 500_000


def _array(values: Any) -> Array:
    # NumPy has no bfloat16, and cannot read a GPU.
    return np.asarray(values.detach().float().cpu() if hasattr(values, "detach") else values, dtype=np.float64)


@dataclass(frozen=True)
class Line:
    """All its arrays have the length of the trainer's line, in which the response begins at `offset`."""

    row: Recorded
    offset: int
    recorded: Array
    sampled: Array
    scored: Array
    trained: Array

    def labels(self, spans: Iterable[dict[str, Any]], key: str, known: dict[Any, int]) -> Array:
        labels = np.zeros(len(self.scored), dtype=np.int64)
        for span in spans:
            label = known.setdefault(span[key], len(known))
            labels[self.offset + span["start"] : self.offset + span["end"]] = label
        return labels

    def allowed(self, temperature: float | None) -> tuple[Array, Array]:
        """The least and the most that equal weights can score, given where the engine took its logprobs."""
        sampling, mode = self.row.get("sampling", {}), self.row.get("logprobs_mode", "unknown")
        sampled_at = sampling.get("temperature", temperature or 1)
        trained_at = temperature or sampled_at or 1
        # Those at which the engine may have taken them.
        raw = [1] if mode not in TEMPERED or sampled_at == 0 else []
        tempered = [sampled_at] if mode != "raw_logprobs" and sampled_at and raw else []
        low = high = self.recorded
        if mode not in ("raw_logprobs", "tempered_logprobs"):
            # What truncation cuts off is shared out among the rest.
            cuts_any = sampling.get("top_k", -1) > 0 or sampled_at == 0
            low = low + (-math.inf if cuts_any else math.log(sampling.get("top_p", 1)))
        for scale in (taken_at / trained_at for taken_at in raw + tempered):
            # A temperature scales a logprob, and adds a term of which only the sign is known.
            if scale > 1.001:
                low, high = np.minimum(low, scale * self.recorded), np.zeros_like(high)
            elif scale < 0.999:
                low, high = np.full_like(low, -math.inf), np.maximum(high, scale * self.recorded)
        return low, high


@dataclass(frozen=True)
class Tokens:
    """Those that were sampled and are trained, or of a large batch every so many. `parts` counts them all."""

    recorded: Array
    scored: Array
    excess: Array
    """The part of the gap that the sampling does not explain."""
    before: Array
    """The trainer's logprob one place earlier, or NaN."""
    after: Array
    has_images: Array
    replica: Array
    present: Array
    replicas: list[str | None]
    parts: list[Part]


def _figures(gaps: Array) -> tuple[float, float, float, int]:
    gaps = gaps[np.isfinite(gaps)]
    return (abs(gaps).mean(), abs(gaps).max(), gaps.mean(), len(gaps)) if len(gaps) else (0.0, 0.0, 0.0, 0)


def joined(figures: Sequence[tuple[float, float, float, int]]) -> tuple[float, float, float, int]:
    """The mean, the largest, the bias and the count of several sets of gaps, from those of each."""
    mean, largest, bias, count = np.reshape(figures, (-1, 4)).T
    share = count / max(count.sum(), 1)
    return float(mean @ share), float(largest.max(initial=0)), float(bias @ share), int(count.sum())


def _judges(versions: Sequence[Any], seen: Iterable[int], version: Version | None, updated: bool) -> Array:
    """For each of `versions`, whether the trainer's present weights are taken to have sampled it."""
    # An engine can give as text what the trainer announced as a number.
    is_own = np.array([version is not None and (each == version or str(each) == str(version)) for each in versions])
    if updated:
        return is_own
    # With none of the trainer's name, the engine has its own names, and there is nothing older to tell apart.
    has_own = is_own[list(seen)].any()
    return is_own | np.array([each in UNNAMED or not has_own for each in versions])


class Lines(list[Line]):
    def tokens(self, temperature: float | None, version: Version | None, updated: bool) -> Tokens:
        versions: dict[Any, int] = {None: 0}
        replicas: dict[Any, int] = {None: 0}
        figures = defaultdict(list)
        stride = 1 + sum(np.count_nonzero(line.sampled & line.trained) for line in self) // MOST_JUDGED

        def columns(line: Line) -> Array:
            at = np.flatnonzero(line.sampled & line.trained)
            of_version = line.labels(line.row.get("version_spans", []), "version", versions)
            of_replica = line.labels(line.row.get("replica_spans", []), "replica", replicas)
            changes = np.flatnonzero(np.diff(of_version[at]) | np.diff(of_replica[at])) + 1
            for run in filter(len, np.split(at, changes)):
                figures[of_version[run[0]], of_replica[run[0]]].append(_figures(line.scored[run] - line.recorded[run]))
            every = [
                line.recorded,
                line.scored,
                line.scored - np.clip(line.scored, *line.allowed(temperature)),
                np.append(math.nan, line.scored)[:-1],
                np.append(line.scored, math.nan)[1:],
                np.full(len(line.scored), line.row.get("has_images", False)),
                of_version,
                of_replica,
            ]
            return np.stack([column[at[::stride]] for column in every])

        table = np.concatenate([np.empty((8, 0)), *map(columns, self)], axis=1)
        recorded, scored, excess, before, after = table[:5]
        of_version, of_replica = table[6:].astype(np.int64)
        version_names, replica_names = list(versions), list(replicas)
        present = _judges(version_names, (each for each, _ in figures), version, updated)
        parts = [
            Part(version_names[each], replica_names[replica], bool(present[each]), *joined(runs))
            for (each, replica), runs in sorted(figures.items())
        ]
        labels = (table[5] > 0, of_replica, present[of_version])
        return Tokens(recorded, scored, excess, before, after, *labels, replica_names, parts)


def line_up(rows: Sequence[Recorded], logprobs: Iterable[Any], mask: Iterable[Any] | None, align: str) -> Lines:
    if align not in ("start", "end"):
        raise ValueError(f'align must be "start" or "end", not {align!r}')
    scores = [_array(line) for line in logprobs]
    masks = [None] * len(scores) if mask is None else [_array(line) for line in mask]
    for name, given in (("logprobs", scores), ("mask", masks)):
        if len(given) != len(rows):
            raise ValueError(f"there are {len(rows)} rows, and {name} has {len(given)} lines")
    return Lines(_line(at, *each, align) for at, each in enumerate(zip(rows, scores, masks, strict=True)))


def _line(at: int, row: Recorded, scored: Array, trained: Array, align: str) -> Line:
    recorded, sampled = _array(row["response_logprobs"]), _array(row["response_mask"])
    if scored.ndim != 1 or len(scored) < len(recorded):
        raise ValueError(
            f"row {at} has {len(recorded)} response tokens, and its logprobs have the shape {scored.shape}"
        )
    if sampled.shape != recorded.shape:
        raise ValueError(f"row {at} has {len(recorded)} response_logprobs, and a response_mask of {len(sampled)}")
    if trained is not None and trained.shape != scored.shape:
        raise ValueError(f"the logprobs of row {at} have the shape {scored.shape}, and its mask {trained.shape}")
    spare = len(scored) - len(recorded)
    padding = (spare, 0) if align == "end" else (0, spare)
    recorded, sampled = np.pad(recorded, padding), np.pad(sampled, padding) != 0
    trained = sampled if trained is None else trained != 0
    return Line(row, padding[0], np.maximum(recorded, FLOOR), sampled, np.maximum(scored, FLOOR), trained)
