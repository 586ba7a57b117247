"""Each format in the program that reads it, from a store that real runs in real sandboxes made."""

import base64
import io
import itertools
import json
import re
import subprocess
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harbor.models.trajectories import Trajectory
from PIL import Image
from support import END, TWO_ROW_AGENT, VOCAB_SIZE, Policy, assert_exact, node_agent, task, true_logprob, write_model
from transformers import AutoTokenizer
from transformers.image_utils import load_image

from rollcage import EngineServer, Generation
from rollcage.server import find_command

TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>system\n' }}{{ tools | tojson }}{{ '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}
  {{- m.content }}
  {%- for call in m.tool_calls or [] %}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
    {{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
VERSIONS = [3, "3", None]
OPTIONAL = ("forked_from", "metadata", "replica_spans", "routed_experts", "images", "image_files")
MANUAL = Path(__file__).parents[3] / "docs/exports.md"


class CallingPolicy(Policy):
    """Where it is offered tools, it reasons and calls one."""

    def reply(self, prompt):
        if '"parameters"' not in prompt:
            return super().reply(prompt)
        if "<|im_start|>tool\n" in prompt:
            return "Done: é ✓"
        name = re.search(r"Make the file (\w+)\.", prompt)[1]
        call = {"name": "bash", "arguments": {"command": f"touch {name}", "patience": 1.0}}
        return f"<think>\nEasy.\n</think>\n\n<tool_call>\n{json.dumps(call)}\n</tool_call>"


class Store:
    def __init__(self, folder):
        self.folder = folder
        self.model = write_model(folder / "model")
        config = self.model / "tokenizer_config.json"
        config.write_text(json.dumps({**json.loads(config.read_text()), "chat_template": TEMPLATE}))
        self.names = itertools.count()

    def command(self, *args):
        return subprocess.run(
            [*find_command(), *args, "--store", self.folder / "store"], capture_output=True, text=True
        )

    def run(self, engine, name, tasks, *flags):
        path = self.folder / f"{name}.jsonl"
        path.write_text("".join(json.dumps(each) + "\n" for each in tasks))
        model = ["--model", self.model, "--engine", engine.url, "--engine-kind", "shim"]
        return self.command("run", "--name", name, "--tasks", path, "--retries", "0", *model, *flags)

    def export(self, kind, *flags):
        path = self.folder / f"export-{next(self.names)}.{kind}"
        done = self.command("export", "--format", kind, "--out", path, *flags)
        assert done.returncode == 0, done.stderr
        return path

    def load(self, builder, path, **options):
        cache = str(self.folder / "cache")
        return datasets.load_dataset(builder, data_files=str(path), split="train", cache_dir=cache, **options)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    policy, versions = CallingPolicy(), itertools.cycle(VERSIONS)

    async def generate(request):
        ids, logprobs = policy.sample(request.prompt_ids, request.max_tokens)
        # A third of each needs all of a float64.
        return Generation(ids, [each / 3 for each in logprobs], version=next(versions))

    made = Store(tmp_path_factory.mktemp("exports"))
    with EngineServer(generate, context_length=16384) as engine:
        plain = made.run(engine, "plain", [task("coin")], "-n", "2", "--agent-command", TWO_ROW_AGENT)
        assert plain.returncode == 0, plain.stderr
        tools = made.run(engine, "tools", [task("a"), task("broken", setup="exit 1")], "--agent", "builtin")
        assert tools.returncode == 1, tools.stderr
    return made


@pytest.fixture(scope="module")
def episodes(store):
    every = [json.loads(line) for line in store.export("jsonl").read_bytes().splitlines()]
    assert sorted(len(each["trajectories"]) for each in every) == [0, 1, 2, 2]
    return [each for each in every if each["trajectories"]]


@pytest.fixture(scope="module")
def rows(episodes):
    """Each trajectory, with its episode's fields."""
    own = ("trajectories", "has_tokens")
    return [
        {**{key: value for key, value in episode.items() if key not in own}, **row}
        for episode in episodes
        for row in episode["trajectories"]
    ]


def decoded(row):
    def parse(text):
        return None if text is None else json.loads(text)

    spans = [{**span, "version": parse(span["version"])} for span in row["version_spans"]]
    return {
        **{key: value for key, value in row.items() if key not in OPTIONAL or value is not None},
        **{key: parse(row[key]) for key in ("reward_info", "min_version", "max_version")},
        "version_spans": spans,
    }


def test_metadata_of_any_shape_loads_from_each_format(tmp_path):
    shapes = [None, {"level": 1}, {"level": "hard", "tags": ["a", 2], "of": {}}, "a note", [1.5]]
    store, policy = Store(tmp_path), CallingPolicy()
    with EngineServer(policy.generate, context_length=16384) as engine:
        tasks = [task(f"t{at}", metadata=shape) for at, shape in enumerate(shapes)]
        assert store.run(engine, "mixed", tasks, "--agent", "builtin").returncode == 0

    def by_task(rows, read):
        return [read(row) for row in sorted(rows, key=lambda row: row["task_id"])]

    # In small chunks, the first of which decides the columns.
    for loaded in (
        store.load("parquet", store.export("parquet")),
        store.load("json", store.export("sft"), chunksize=1),
    ):
        assert by_task(loaded, lambda row: json.loads(row["metadata"] or "null")) == shapes
    assert by_task(store.load("json", store.export("jsonl")), lambda row: row["metadata"]) == shapes
    documents = [Trajectory.model_validate_json(line).extra for line in store.export("atif").read_bytes().splitlines()]
    assert by_task(documents, lambda extra: extra.get("metadata")) == shapes


def test_pyarrow_reads_every_field_exactly(store, rows):
    table = pq.read_table(store.export("parquet"))
    table.validate(full=True)
    assert table.schema.field("response_logprobs").type.value_type == pa.float64()
    read = [decoded(row) for row in table.to_pylist()]
    assert read == rows
    assert {span["version"] for row in read for span in row["version_spans"]} == set(VERSIONS)
    for row in read:
        tripled = [round(each * 3 * 2**14) / 2**14 for each in row["response_logprobs"]]
        assert_exact(row["prompt_ids"], row["response_ids"], row["response_mask"], tripled)
        assert row["response_logprobs"] == [each / 3 for each in tripled]


def test_datasets_reads_parquet(store, rows):
    assert [decoded(row) for row in store.load("parquet", store.export("parquet"))] == rows


def test_an_empty_parquet_file_has_the_same_schema(store):
    empty = pq.read_table(store.export("parquet", "--min-reward", "2"))
    assert (empty.num_rows, empty.schema) == (0, pq.read_schema(store.export("parquet")))


def test_row_groups_are_bounded_by_size(tmp_path):
    async def generate(request):
        return Generation([*b"ok", END], [-0.1, -0.2, -0.3])

    large = Store(tmp_path)
    tasks = [task(f"t{at}", prompt=str(at) * 400_000) for at in range(7)]
    with EngineServer(generate, context_length=500_000) as engine:
        done = large.run(engine, "large", tasks, "--agent", "builtin")
    assert done.returncode == 0, done.stderr
    file = pq.ParquetFile(large.export("parquet"))
    assert [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)] == [3, 3, 1]
    lines = large.export("jsonl").read_bytes().splitlines()
    assert file.read()["prompt_ids"].to_pylist() == [
        json.loads(each)["trajectories"][0]["prompt_ids"] for each in lines
    ]


def render(tokenizer, example, messages, **options):
    arguments = {"tools": example["tools"] or None, **example["chat_template_kwargs"], **options}
    return tokenizer.apply_chat_template(messages, return_dict=False, **arguments)


def assert_renders_to(store, examples, rows):
    tokenizer = AutoTokenizer.from_pretrained(store.model)
    rendered = [render(tokenizer, each, each["messages"]) for each in examples]
    assert rendered == [[*row["prompt_ids"], *row["response_ids"], ord("\n")] for row in rows]


def test_sft_messages_render_to_the_ids_that_the_policy_saw_and_wrote(store, rows):
    examples = store.load("json", store.export("sft"))
    assert_renders_to(store, examples, rows)
    assert examples.features["reward"].dtype == "float64"
    assert examples[-1]["tools"] and any("tool_calls" in message for message in examples[-1]["messages"])


def test_the_manuals_features_load_a_file_whose_tools_come_late(store, rows):
    scope = {}
    exec(re.search(r"^from datasets import Features.*?^\)$", MANUAL.read_text(), re.S | re.M)[0], scope)
    assert_renders_to(store, store.load("json", store.export("sft"), features=scope["features"], chunksize=1), rows)


def test_per_turn_completions_are_the_trained_spans(store, rows):
    tokenizer = AutoTokenizer.from_pretrained(store.model)
    split = []
    for each in store.load("json", store.export("sft", "--per-turn")):
        prompt = render(tokenizer, each, each["prompt"], add_generation_prompt=True)
        split.append((prompt, render(tokenizer, each, each["prompt"] + each["completion"])[len(prompt) : -1]))
    assert split == [
        (row["prompt_ids"] + row["response_ids"][: span["start"]], row["response_ids"][span["start"] : span["end"]])
        for row in rows
        for span in row["version_spans"]
    ]


def test_harbor_accepts_atif_with_each_sampled_token_once(store, episodes):
    documents = [Trajectory.model_validate_json(line) for line in store.export("atif").read_bytes().splitlines()]
    for document, episode in zip(documents, episodes, strict=True):
        assert (document.extra["episode_id"], document.extra["reward"]) == (episode["episode_id"], episode["reward"])
        for chain, row in zip(
            [*(document.subagent_trajectories or []), document], episode["trajectories"], strict=True
        ):
            calls = [step.metrics for step in chain.steps if step.metrics]
            trained = list(itertools.compress(row["response_ids"], row["response_mask"]))
            assert [token for call in calls for token in call.completion_token_ids] == trained
            for call in calls:
                prompt, ids = call.prompt_token_ids, call.completion_token_ids
                assert call.logprobs == [true_logprob(prompt + ids[:at], token) / 3 for at, token in enumerate(ids)]

    [step] = [step for step in documents[-1].steps if step.tool_calls]
    assert (step.reasoning_content, step.tool_calls[0].arguments["command"]) == ("Easy.", "touch a")
    assert step.observation.results[0].source_call_id == step.tool_calls[0].tool_call_id


IMAGE = VOCAB_SIZE
LAYERS, TOP_K = 48, 8
PICTURES = [Image.new("RGB", (9, 4), "red"), Image.new("RGB", (5, 7), "blue")]


def routes_of(ids):
    """Each position has its own, and some need two bytes."""
    return (np.array(ids[:-1])[:, None, None] + np.arange(LAYERS * TOP_K).reshape(LAYERS, TOP_K)) % 300


def url_of(picture):
    file = io.BytesIO()
    picture.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def pixels(pictures):
    return [(each.size, each.tobytes()) for each in pictures]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """Three long episodes of a mixture of experts, each with an image in its prompt and another in its second turn."""
    made = Store(tmp_path_factory.mktemp("seen"))
    tokenizer = json.loads((made.model / "tokenizer.json").read_text())
    tokenizer["added_tokens"].append({**tokenizer["added_tokens"][0], "id": IMAGE, "content": "<image>"})
    (made.model / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"image_token_id": IMAGE, "num_hidden_layers": LAYERS, "num_experts_per_tok": TOP_K, "num_experts": 300}
    (made.model / "config.json").write_text(json.dumps(config))

    async def generate(request):
        widths = iter(Image.open(io.BytesIO(each)).width for each in request.images)
        prompt = [each for token in request.prompt_ids for each in [token] * (next(widths) if token == IMAGE else 1)]
        ids = [*b"ok", END][: request.max_tokens]
        routes, replica = routes_of(prompt + ids), f"r{len(request.images)}"
        return Generation(ids, [-0.5] * len(ids), routed_experts=routes, prompt_ids=prompt, replica=replica)

    contents = [
        [{"type": "image_url", "image_url": {"url": url_of(picture)}}, {"type": "text", "text": text}]
        for picture, text in zip(PICTURES, ["x" * 6000, "And this?"], strict=True)
    ]
    agent = node_agent("".join(f"await say(main, {json.dumps(each)});\n" for each in contents))
    with EngineServer(generate, context_length=16384, gives_routes=True, takes_images=True) as engine:
        done = made.run(engine, "seen", [task()], "-n", "3", "--agent-command", agent, "--routed-experts")
    assert done.returncode == 0, done.stderr
    return made


def assert_routed_and_seen(row, routes, pictures):
    ids = row["prompt_ids"] + row["response_ids"]
    stated = row["routed_experts"]
    assert np.array_equal(np.frombuffer(routes, stated["dtype"]).reshape(stated["shape"]), routes_of(ids))
    assert [ids[each["start"] : each["end"]] for each in row["images"]] == [[IMAGE] * each.width for each in PICTURES]
    assert pixels(pictures) == pixels(PICTURES)
    assert [span["replica"] for span in row["replica_spans"]] == ["r1", "r2"]


def test_jsonl_has_routes_and_images(seen):
    episode = json.loads(seen.export("jsonl").read_bytes().splitlines()[0])
    [row] = episode["trajectories"]
    pictures = [load_image(episode["images"][each["digest"]]["data"]) for each in row["images"]]
    assert_routed_and_seen(row, base64.b64decode(row["routed_experts"]["data"]), pictures)


def test_parquet_has_routes_that_count_towards_a_row_group_and_images_that_datasets_decodes(seen):
    path = seen.export("parquet")
    file = pq.ParquetFile(path)
    assert [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)] == [2, 1]
    for row in file.read().to_pylist():
        pictures = [Image.open(io.BytesIO(each["bytes"])) for each in row["image_files"]]
        assert_routed_and_seen(row, row["routed_experts"]["data"], pictures)
    row = seen.load("parquet", path)[0]
    assert_routed_and_seen(row, row["routed_experts"]["data"], row["image_files"])


def test_sft_has_images_as_a_processor_takes_them(seen):
    example = seen.load("json", seen.export("sft"))[0]
    kinds = [[part["type"] for part in message["content"]] for message in example["messages"]]
    assert kinds == [["image", "text"], ["text"]] * 2
    assert pixels(map(load_image, example["images"])) == pixels(PICTURES)


def test_harbor_accepts_atif_with_images(seen):
    document = Trajectory.model_validate_json(seen.export("atif").read_bytes().splitlines()[0])
    asked, replies = document.steps[::2], document.steps[1::2]
    assert pixels(load_image(step.message[0].source.path) for step in asked) == pixels(PICTURES)
    assert [step.metrics.extra["replica_spans"] for step in replies] == [
        [{"start": 0, "end": 3, "replica": name}] for name in ("r1", "r2")
    ]


def test_the_rollout_services_evaluation_groups_stay_out_unless_asked_for(serve, tmp_path):
    client = serve(name="shared").client()
    client.rollout([task("learn")], n=1)
    client.rollout([task("held_out")], n=1, purpose="eval")
    live = Store(tmp_path)

    def held(*flags):
        table = pq.read_table(live.export("parquet", *flags), columns=["task_id", "purpose"])
        return [tuple(row.values()) for row in table.to_pylist()]

    assert held() == held("--run", "shared") == [("learn", "train")]
    assert held("--purpose", "eval") == [("held_out", "eval")]
