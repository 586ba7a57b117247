"""The check's arithmetic, on tokens drawn from seeded softmaxes. trainers/test_trl.py has real models."""

import asyncio
import json
import pickle
import subprocess
import tracemalloc

import numpy as np
import pytest
from support import task

from rollcage import Client, LogprobFault, check_logprobs, recorded
from rollcage._step_check import StepCheck
from rollcage.server import find_command

MASK = np.array([1] * 30 + [0] * 10 + [1] * 30)
ROUNDING, OTHER_WEIGHTS = 0.05, 0.7


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def play(seed, *, noise=ROUNDING, trained_at=None, taken="tempered_logprobs", sampling=None, mask=MASK, **fields):
    """A row, and the trainer's logprobs for it. `noise` is how far the two sides' logits differ."""
    rng, sampling = np.random.default_rng(seed), {"temperature": 1, "top_p": 1, "top_k": -1, **(sampling or {})}
    logits = -np.sort(rng.normal(size=(len(mask), 200)) * rng.uniform(2, 6, (len(mask), 1)))
    tempered = log_softmax(logits / sampling["temperature"])
    kept = np.exp(tempered).cumsum(-1) - np.exp(tempered) < sampling["top_p"]
    kept &= (np.arange(200) < sampling["top_k"]) | (sampling["top_k"] < 0)
    processed = log_softmax(np.where(kept, tempered, -np.inf))
    drawn = np.arange(len(mask)), (processed + rng.gumbel(size=logits.shape)).argmax(-1)
    modes = {"raw_logprobs": log_softmax(logits), "tempered_logprobs": tempered, "processed_logprobs": processed}
    scored = log_softmax((logits + rng.normal(0, noise, logits.shape)) / (trained_at or sampling["temperature"]))
    row = {"response_logprobs": modes[taken][drawn] * mask, "response_mask": mask, "sampling": sampling}
    return {**row, "logprobs_mode": taken, **fields}, scored[drawn]


def batch(seeds=range(8), **settings):
    return [play(seed, **settings) for seed in seeds]


def check(played, mask=None, **options):
    return check_logprobs([row for row, _ in played], [scored for _, scored in played], mask, **options)


def cause(played, mask=None, **options):
    fault = check(played, mask, stop=False, **options).fault
    return fault and fault.cause


def spans(key, value):
    return {f"{key}_spans": [{"start": 0, "end": 30, key: value}, {"start": 40, "end": 70, key: value}]}


def test_the_figures_are_those_of_trained_tokens_by_version_and_replica():
    row = {
        "response_logprobs": [-1, -1, 0, -2],
        "response_mask": [1, 1, 0, 1],
        "version_spans": [{"start": 0, "end": 1, "version": 1}, {"start": 1, "end": 4, "version": 2}],
        "replica_spans": [{"start": 0, "end": 4, "replica": "a"}],
    }
    for align, padded in [("start", lambda line: [*line, 0, 0]), ("end", lambda line: [0, 0, *line])]:
        scored, mask = np.array([padded([-2, -0.5, -9, -2.25])]), [padded([1, 1, 0, 1])]
        found = check_logprobs([row], scored, mask, align=align, version=2, updated=True)
        assert found[:5] == pytest.approx((1.75 / 3, 1, -0.25, 3, 2))
        assert found.parts == [(1, "a", False, 1, 1, -1, 1), (2, "a", True, 0.375, 0.5, 0.125, 2)]


@pytest.mark.parametrize("length", [1, 8, 20, 60, 400])
def test_rounding_and_a_few_wild_tokens_are_no_fault_at_any_size(length):
    for seed in range(100):
        row, scored = play(seed, noise=0.1, mask=np.ones(length))
        wild = np.random.default_rng(seed).random(length) < 0.03
        scored[wild] -= 3
        scored[scored.argmin()] /= 3
        assert cause([(row, scored)] * 8) is None


@pytest.mark.parametrize("taken", ["raw_logprobs", "tempered_logprobs", "processed_logprobs"])
@pytest.mark.parametrize("sampling", [{"temperature": 0.6}, {"temperature": 1.4}, {"top_p": 0.7}, {"top_k": 2}])
def test_a_gap_that_the_sampling_explains_is_no_fault(taken, sampling):
    for stated in (taken, "unknown"):
        played = batch(taken=taken, sampling=sampling, logprobs_mode=stated)
        assert cause(played) is cause(played, temperature=sampling.get("temperature", 1)) is None


def test_truncation_explains_only_so_much():
    assert cause(batch(taken="processed_logprobs", sampling={"top_p": 0.95}, noise=OTHER_WEIGHTS)) == "weights"


@pytest.mark.parametrize(("trained_at", "word"), [(0.8, "lower"), (0.9, "lower"), (1.2, "higher")])
def test_another_temperature_is_named(trained_at, word):
    with pytest.raises(LogprobFault, match=f"a {word} temperature"):
        check(batch(trained_at=trained_at))
    with pytest.raises(LogprobFault, match=f"has temperature {trained_at}, and rows were sampled at 1"):
        check(batch(), temperature=trained_at)


def test_other_weights_stop_a_run_only_before_its_first_update(caplog):
    played = batch(noise=OTHER_WEIGHTS, **spans("version", "3"))
    for version in (None, 3, "another naming"):
        with pytest.raises(LogprobFault, match="another checkpoint") as raised:
            check(played, version=version)
    assert pickle.loads(pickle.dumps(raised.value)).check == raised.value.check
    assert check(played, version=3, updated=True).fault.cause == "weights"
    assert "another checkpoint" in caplog.text
    with pytest.raises(LogprobFault):
        check(played, version=3, updated=True, stop=True)


def test_stale_tokens_prove_nothing():
    stale = batch(noise=OTHER_WEIGHTS, **spans("version", 3))
    assert cause(stale, version=4, updated=True) is cause(stale, updated=True) is None
    assert cause([*stale, play(9, **spans("version", 4))], version=4) is None


def test_a_run_may_resume_with_a_batch_of_older_weights_but_not_with_a_wrong_mask():
    def first_step(version, mask=MASK):
        rows, scored = zip(*batch(noise=OTHER_WEIGHTS, **spans("version", version)), strict=True)
        StepCheck(None, temperature=1, quantized=False)(rows, scored, [mask] * 8, step=101)

    first_step(97)
    for version, mask in [(100, MASK), (None, MASK), (97, np.ones(70))]:
        with pytest.raises(LogprobFault):
            first_step(version, mask)


def test_a_greedy_engine_in_predictable_text_shows_no_shift():
    scored = np.where(np.arange(900) % 3, 0, -np.random.default_rng(0).uniform(0.2, 1, 900))
    row = {"response_logprobs": np.zeros(900), "response_mask": np.ones(900), "sampling": {"top_k": 1}}
    assert cause([({**row, "logprobs_mode": "processed_logprobs"}, scored)]) is None


@pytest.mark.parametrize(("noise", "expected"), [(0.17, None), (OTHER_WEIGHTS, "weights")])
def test_near_the_limit_one_replica_must_be_well_past_it(noise, expected):
    def of(name, gap, seeds):
        played = batch(seeds, **spans("replica", name))
        draw = np.random.default_rng(seeds[0]).normal
        return [(row, row["response_logprobs"] + draw(0, gap, 70)) for row, _ in played]

    assert cause(of("most", 0.12, range(200)) + of("one", noise, range(200, 260))) == expected


def test_a_large_batch_takes_little_memory_and_every_token_counts():
    rows, scored = zip(*batch(mask=np.ones(1000)), strict=True)
    rows, scored = rows * 500, [*scored * 500][:-1] + [scored[-1] - 9 * (np.arange(1000) == 1)]
    tracemalloc.start()
    try:
        found, peak = check_logprobs(rows, scored), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (found.tokens, round(found.largest)) == (4_000_000, 9)
    assert peak < 50 * found.tokens
    with pytest.raises(LogprobFault, match="shifted by one"):
        check_logprobs(rows[:1200], [np.roll(line, 1) for line in scored[:1200]])


def test_a_quantized_engine_is_allowed_more_but_not_everything():
    assert [cause(batch(noise=noise), quantized=True) for noise in (OTHER_WEIGHTS, 3)] == [None, "weights"]


def test_one_bad_replica_among_many_is_named():
    good = [play(seed, **spans("replica", f"good-{seed % 4}")) for seed in range(16)]
    with pytest.raises(LogprobFault, match="only the tokens of late differ"):
        check(good + batch(range(20, 24), noise=OTHER_WEIGHTS, **spans("replica", "late")))


def test_images_and_routes_are_named():
    blind = batch(range(20, 24), noise=OTHER_WEIGHTS, has_images=True)
    assert cause(batch() + blind) == cause(blind) == "images"
    assert cause(batch(noise=OTHER_WEIGHTS) + blind) == "weights"
    with pytest.raises(LogprobFault, match="Routed experts"):
        check(batch(noise=OTHER_WEIGHTS, has_routes=True))


@pytest.mark.parametrize(("by", "word"), [(1, "late"), (-1, "early")])
def test_a_shift_by_one_is_named(by, word):
    with pytest.raises(LogprobFault, match=f"logprobs are shifted by one.*{word}"):
        check([(row, np.roll(scored, by)) for row, scored in batch()])
    for mask in (MASK, np.ones(70)):
        with pytest.raises(LogprobFault, match=f"mask is shifted by one.*{word}"):
            check(batch(mask=mask), [np.roll(np.pad(mask, 1), by)[1:-1]] * 8)


def test_a_mask_may_leave_tokens_out_and_may_not_add_any():
    assert cause(batch(), [MASK * 0, MASK * (np.arange(70) < 50), *[MASK] * 6]) is None
    with pytest.raises(LogprobFault, match="trains 10 tokens that the model did not sample"):
        check(batch(), [np.ones(70), *[MASK] * 7])


def test_a_nan_is_a_fault_only_where_it_is_trained():
    row, scored = play(0)
    assert cause([(row, np.where(MASK, scored, np.nan))]) is None
    assert cause([(row, np.where(np.arange(70), scored, np.nan))]) == "not_finite"


def test_arrays_that_do_not_fit_are_refused():
    row, scored = play(0)
    for arrays, message in [
        (([], None), "1 rows, and logprobs has 0"),
        (([scored[1:]], None), "70 response tokens"),
        (([scored], [MASK[1:]]), "its mask"),
    ]:
        with pytest.raises(ValueError, match=message):
            check_logprobs([row], *arrays)
    assert check_logprobs([], []).tokens == 0


def test_either_client_stores_the_result_and_a_lost_server_hides_no_fault(serve, tmp_path, caplog):
    server = serve()
    client = server.client()
    client.resume(0)
    (row,) = client.rollout([task()], n=1)[0].episodes[0].trajectories
    light = json.loads(json.dumps(recorded(row)))

    async def in_a_loop():
        check_logprobs([light], [row.response_logprobs], version=0, client=server.async_client())

    asyncio.run(in_a_loop())
    everything = [[1] * len(row.response_mask)]
    with pytest.raises(LogprobFault):
        check_logprobs([row], [np.array(row.response_logprobs) - 0.5], everything, version=0, client=client)
    report = json.loads(subprocess.check_output([*find_command(), "report", "--store", tmp_path / "store", "--json"]))
    (gap,), (fault,) = report["logprob_gaps"], report["logprob_faults"]
    assert (gap["version"], gap["tokens"], gap["bias"]) == (0, 2 * sum(row.response_mask), -0.25)
    assert fault["cause"] == "mask"

    server.close()
    with pytest.raises(LogprobFault):
        check_logprobs([row], [row.response_logprobs], everything, client=Client(server.url, "key", retry_s=0))
    assert "was not stored" in caplog.text
