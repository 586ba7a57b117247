"""Images for a trainer's `generate`, through a live gateway."""

import base64
import io
import json
from contextlib import ExitStack

import pytest
from PIL import Image
from support import CONTEXT, END, PAD, assert_exact, node_agent, task, text_of

from rollcage import EngineServer, Generation, decode_image


def png(width):
    file = io.BytesIO()
    Image.new("RGB", (width, 40), "red").save(file, "PNG")
    return file.getvalue()


def expanded(request):
    """An image becomes an id for every 10 pixels of its width."""
    lengths = iter([decode_image(each).width // 10 for each in request.images])
    return [each for token in request.prompt_ids for each in ([PAD] * next(lengths) if token == PAD else [token])]


@pytest.fixture
def play(serve, model):
    def episode_of(generate, *files):
        """The agent shows each file in a turn of its own. It takes back one that is refused, and says the status."""
        (model / "config.json").write_text(json.dumps({"image_token_id": PAD}))
        urls = [f"data:image/png;base64,{base64.b64encode(each).decode()}" for each in files]
        agent = node_agent(f"""for (const url of {json.dumps(urls)}) {{
  const content = [{{ type: "image_url", image_url: {{ url }} }}];
  const body = JSON.stringify({{ messages: [...main, {{ role: "user", content }}] }});
  const reply = await fetch(gateway_url + "/chat/completions", {{ method: "POST", body }});
  if (reply.ok) main.push({{ role: "user", content }}, (await reply.json()).choices[0].message);
  else if (reply.status === 400) await say(main, "Refused with 400.");
}}
""")
        engine = stack.enter_context(EngineServer(generate, context_length=CONTEXT, takes_images=True))
        [group] = serve(engine=engine, agent_command=agent).client().rollout([task()])
        return group.episodes[0]

    with ExitStack() as stack:
        yield episode_of


@pytest.fixture
def seeing(policy):
    def generate(request):
        policy.requests.append(request)
        prompt = expanded(request)
        return Generation(*policy.sample(prompt, request.max_tokens), prompt_ids=prompt)

    return generate


def test_generate_gets_every_file_in_order_and_the_row_has_its_expanded_ids(play, seeing, policy):
    files = [png(30), png(50), png(30)]
    [row] = play(seeing, *files).trajectories
    assert_exact(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs)
    ids = row.prompt_ids + row.response_ids
    assert [ids[image.start : image.end] for image in row.images] == [[PAD] * 3, [PAD] * 5, [PAD] * 3]
    assert [image.data for image in row.images] == policy.requests[-1].images == files
    assert policy.requests[-1].prompt_ids.count(PAD) == 3


def test_an_unreadable_image_is_the_agents_fault_and_its_episode_goes_on(play, seeing):
    episode = play(seeing, png(30)[:45], png(50))
    [row] = episode.trajectories
    assert episode.reward == 0
    assert "Refused with 400." in text_of(row.prompt_ids)
    assert [image.data for image in row.images] == [png(50)]


@pytest.mark.parametrize(
    ("prompt_of", "cause"),
    [
        (lambda _: None, "did not say in prompt_ids"),
        (lambda request: request.prompt_ids, "did not expand an image"),
        (lambda request: [65, *expanded(request)], "tokenized a prompt with an image anew"),
        (lambda request: expanded(request) + [65] * (request.max_tokens > 1), "differs from ours"),
    ],
)
def test_an_engine_that_does_not_show_our_prompt_expanded_gives_no_rows(play, prompt_of, cause):
    episode = play(lambda request: Generation([END], [-1], prompt_ids=prompt_of(request)), png(30))
    assert (episode.outcome, episode.reward, episode.trajectories) == ("engine_failed", None, [])
    assert cause in episode.detail
