from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def draw_curve(result: Mapping[str, Any], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    train, held_out = result["train"], result["held_out"]
    axes.plot(list(train), list(train.values()), color="#9aa5b1", marker=".", label="training batch")
    axes.plot(list(held_out), list(held_out.values()), color="#1f5fbf", marker="o", linewidth=2, label="held-out tasks")
    for step, value in held_out.items():
        axes.annotate(f"{value:.2f}", (step, value), (0, 8), textcoords="offset points", ha="center", color="#1f5fbf")
    title = f"{Path(result['model']).name}, GRPO, seed {result['seed']}, {result['minutes']:.0f} minutes"
    axes.set(title=title, xlabel="weight updates", ylabel="mean reward", ylim=(0, 1.08))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=120)
