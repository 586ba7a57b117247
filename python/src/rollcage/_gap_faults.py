"""Tells a fault from rounding, and names its likely cause. docs/logprob-check.md has the measurements."""

import math

import numpy as np

from ._gap_tokens import TEMPERED, Array, Line, Lines, Tokens
from ._gap_types import Fault

# A token that both sides are sure of agrees whatever is wrong, so only the others are judged.
UNSURE_BELOW = math.log(0.9)
# The median gap on those. A mean would follow the few tokens whose experts differ.
WIDE = 0.1
WIDE_IF_QUANTIZED = 0.6
# How fast the gap grows with the logprob. Rounding has no such trend.
STEEP = 0.025
STEEP_IF_QUANTIZED = 0.08
CORRELATED = 0.25
# Standard errors by which a limit must be passed, so that a small batch proves nothing by chance.
SURE = 4.0
FEWEST = 16


def find_fault(lines: Lines, tokens: Tokens, temperature: float | None, quantized: bool) -> Fault | None:
    return (
        _mask_fault(lines)
        or _stated_temperature_fault(lines, temperature)
        or _number_fault(lines)
        or _gap_fault(tokens, quantized, any(line.row.get("has_routes") for line in lines))
    )


def _mask_fault(lines: Lines) -> Fault | None:
    """A trainer may leave tokens out, as of an overlong row. It may not add any."""
    kept = [line for line in lines if line.trained.any()]
    added = sum(int((line.trained & ~line.sampled).sum()) for line in kept)
    for side, by in (("late", 1), ("early", -1)):
        if (added or len(kept) > 1) and all(_is_shifted(line, by) for line in kept):
            return Fault("mask", f"the loss mask is shifted by one: it starts and ends a token too {side}")
    if added:
        return Fault(
            "mask", f"the loss mask trains {added} tokens that the model did not sample, as context or padding"
        )
    return None


def _is_shifted(line: Line, by: int) -> bool:
    """Within the response, since a trainer can have a second mask for padding."""
    moved = np.roll(np.pad(line.sampled, 1), by)[1:-1]
    within = slice(line.offset, line.offset + len(line.row["response_mask"]))
    return bool(np.array_equal(line.trained[within], moved[within]))


def _stated_temperature_fault(lines: Lines, temperature: float | None) -> Fault | None:
    for line in lines:
        sampled_at = line.row.get("sampling", {}).get("temperature")
        if not temperature or not sampled_at or math.isclose(temperature, sampled_at, rel_tol=1e-3):
            continue
        # Both sides may leave the temperature out.
        if temperature != 1 or line.row.get("logprobs_mode") in TEMPERED:
            return Fault(
                "temperature", f"the trainer has temperature {temperature:g}, and rows were sampled at {sampled_at:g}"
            )
    return None


def _number_fault(lines: Lines) -> Fault | None:
    count = sum(np.count_nonzero(line.trained & ~np.isfinite(line.scored)) for line in lines)
    return Fault("not_finite", f"{count} of the trainer's logprobs are not numbers") if count else None


def _is_wide(excess: Array, limit: float) -> bool:
    """A sign test of the median."""
    return bool(2 * (abs(excess) > limit).sum() - len(excess) >= SURE * math.sqrt(max(len(excess), FEWEST)))


def _trend(recorded: Array, excess: Array, limit: float) -> float | None:
    """The slope of the gap against the logprob, if it is steeper than `limit`, and surely explains much of the gap."""
    count = len(recorded)
    if count < FEWEST or not np.ptp(recorded) or not np.ptp(excess):
        return None
    correlation = np.corrcoef(recorded, excess)[0, 1]
    slope = float(correlation * excess.std() / recorded.std())
    error = 1 / math.sqrt(count)
    if abs(slope) < limit or abs(correlation) < math.tanh(math.atanh(CORRELATED) + SURE * error):
        return None
    # One wild token can make a slope, but not an order.
    order = np.corrcoef(_ranks(recorded), _ranks(excess))[0, 1] * np.sign(slope)
    return slope if order > max(CORRELATED, 3 * error) else None


def _ranks(values: Array) -> Array:
    """Equal values share one."""
    return np.searchsorted(np.sort(values), values)


def _gap_fault(tokens: Tokens, quantized: bool, has_routes: bool) -> Fault | None:
    wide, steep = (WIDE_IF_QUANTIZED, STEEP_IF_QUANTIZED) if quantized else (WIDE, STEEP)
    judged = tokens.present & (np.minimum(tokens.recorded, tokens.scored) < UNSURE_BELOW)
    # A group's episodes often begin alike, and a repeated token is no further evidence.
    firsts = np.unique(tokens.recorded + 1j * tokens.scored, return_index=True)[1]
    judged &= np.isin(np.arange(len(judged)), firsts)

    def trend(among: Array) -> float | None:
        return _trend(tokens.recorded[among], tokens.excess[among], steep) if among.any() else None

    def is_bad(among: Array) -> bool:
        return _is_wide(tokens.excess[among], wide) or trend(among) is not None

    def is_good(among: Array) -> bool:
        return bool(among.sum() >= FEWEST and np.median(abs(tokens.excess[among])) < 0.7 * wide and not is_bad(among))

    for side, moved in (("late", tokens.after), ("early", tokens.before)):
        known = judged & np.isfinite(moved)
        here, there = abs(tokens.excess)[known], abs(moved - tokens.recorded)[known]
        if _is_wide(there < here / 2, 0.5):
            return Fault("shift", f"the trainer's logprobs are shifted by one: each comes a token too {side}")

    of_replica = {name: judged & (tokens.replica == at) for at, name in enumerate(tokens.replicas) if name}
    bad = [name for name, among in of_replica.items() if is_bad(among)]
    if bad and any(map(is_good, of_replica.values())):
        return Fault(
            "replica",
            f"only the tokens of {', '.join(bad)} differ from the trainer's: "
            "that replica has other weights or settings, as after a missed update",
        )
    if is_bad(judged & tokens.has_images) and is_good(judged & ~tokens.has_images):
        return Fault(
            "images", "only rows with images differ: the trainer is not given them, or prepares them otherwise"
        )
    if (slope := trend(judged)) is not None:
        return Fault(
            "temperature",
            f"the trainer seems to use a {'lower' if slope > 0 else 'higher'} temperature than the engine: "
            "compare their settings, and the engine's --logprobs-mode with the one that Rollcage was told",
        )
    # Near the limit, some replica of many is past it by its prompts alone.
    is_far = any(_is_wide(tokens.excess[of_replica[name]], 2 * wide) or trend(of_replica[name]) for name in bad)
    if not is_far and not is_bad(judged) and not is_bad(judged & tokens.has_images):
        return None
    causes = "the engine and the trainer seem to hold different weights: another checkpoint, or an adapter on one side"
    if has_routes:
        causes += ". Routed experts that are replayed at the wrong positions look the same"
    if not quantized:
        causes += ". If the engine is quantized, pass quantized=True"
    if tokens.has_images[judged].mean() > 0.5 and not is_bad(judged & ~tokens.has_images):
        return Fault("images", f"the trainer is not given the images, or prepares them otherwise. Or else {causes}")
    return Fault("weights", causes)
