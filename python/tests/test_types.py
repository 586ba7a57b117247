"""Rows with routes and images, as a reply has them."""

import base64
import pickle

import numpy as np
import pytest
from pydantic import ValidationError

from rollcage import Group

ROUTES = np.arange(250, 262, dtype="<u2").reshape(2, 3, 2)
FILE = b"\x89PNG\x00\xff"


def reply(routes=ROUTES, **described):
    data = base64.b64encode(routes.tobytes()).decode()
    row = {
        **{"group_id": "g", "episode_id": "e", "attempt": 1, "kind": "main", "branch_reason": None, "num_turns": 1},
        **{"prompt_ids": [1, 2], "response_ids": [3], "response_mask": [1], "response_logprobs": [-0.5]},
        **{"version_spans": [], "min_version": None, "max_version": None},
        **{"sampling": {}, "logprobs_mode": "raw", "prefix_cache": "salted"},
        "routed_experts": {"dtype": "uint16", "shape": routes.shape, "data": data, **described},
        "images": [{"digest": "d", "start": 0, "end": 1}],
    }
    counts = {"sampled_tokens": 1, "delivered_tokens": 1}
    episode = {
        **dict.fromkeys(["session_id", "detail", "reward", "reward_info", "advantage", "staleness"]),
        **{"episode_id": "e", "attempt": 1, "outcome": "completed", "trajectories": [row], "excluded": [], **counts},
    }
    return {
        **{"id": "g", "run_id": "r", "task_id": "t", "purpose": "train", "metadata": {}, "baseline": None, "reruns": 0},
        "episodes": [episode, episode],
        "images": {"d": {"media_type": "image/png", "width": 4, "height": 5, "data": base64.b64encode(FILE).decode()}},
        **counts,
    }


def test_rows_have_arrays_and_share_their_images_files():
    first, second = (episode.trajectories[0] for episode in Group.model_validate(reply()).episodes)
    np.testing.assert_array_equal(first.routed_experts, ROUTES, strict=True)
    assert first.routed_experts.flags.writeable
    [image] = first.images
    assert (image.start, image.end, image.width, image.height, image.data) == (0, 1, 4, 5, FILE)
    assert image.data is second.images[0].data


def test_a_group_survives_pickling_and_dumping():
    group = Group.model_validate(reply())
    assert pickle.loads(pickle.dumps(group)) == group
    assert Group.model_validate(group.model_dump()) == group
    assert Group.model_validate_json(group.model_dump_json()) == group
    assert Group.model_validate(reply(ROUTES + 1)) != group


@pytest.mark.parametrize("described", [{"shape": [3, 3, 2]}, {"dtype": "float32"}])
def test_routes_that_do_not_fit_their_description_are_refused(described):
    with pytest.raises(ValidationError, match="routed_experts"):
        Group.model_validate(reply(**described))
