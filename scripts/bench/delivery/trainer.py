"""Gets the group `g` in one way, several times, and prints the milliseconds of each. Takes the way and two URLs."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import numpy as np
from rollcage import Client

ROUNDS = 7
way, service, gateway = sys.argv[1:]
episodes = Client(service).wait("g").episodes
expected = [episode.trajectories[0].routed_experts for episode in episodes]


def deliver() -> list[Any]:
    group = Client(service, binary=way == "binary").wait("g")
    return [episode.trajectories[0].routed_experts for episode in group.episodes]


def finalize() -> list[Any]:
    accept = "application/vnd.msgpack" if way == "finalize-binary" else "application/json"
    headers = {"authorization": f"Bearer {os.environ['ROLLCAGE_ADMIN_KEY']}", "accept": accept}
    query = "?bytes=false" if way == "finalize-rows" else ""
    for episode in episodes:
        urlopen(Request(f"{gateway}/sessions/{episode.session_id}/finalize{query}", b"{}", headers)).read()
    return []


def deliver_lists() -> list[Any]:
    routes = [row["routed_experts"] for row in json.load(urlopen(lists_url))]
    return [np.array(each["data"], each["dtype"]).reshape(each["shape"]) for each in routes]


work = {"binary": deliver, "json": deliver, "lists": deliver_lists}.get(way, finalize)
if way == "lists":
    lists = subprocess.Popen(["node", str(Path(__file__).with_name("lists.mjs")), service], stdout=subprocess.PIPE)
    assert lists.stdout
    lists_url = lists.stdout.readline().decode().strip()
else:
    work()
print("ready", flush=True)
sys.stdin.read()

times = []
for _ in range(1 if way == "lists" else ROUNDS):
    start = time.perf_counter()
    arrays = work()
    times.append(1000 * (time.perf_counter() - start))
    assert work is finalize or all(np.array_equal(*pair) for pair in zip(arrays, expected, strict=True))
    del arrays
print(json.dumps(times))
