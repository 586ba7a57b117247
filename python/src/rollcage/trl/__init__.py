"""Trains with TRL's `GRPOTrainer`.

with Rollouts("recipe.yaml") as rollouts:
    GRPOTrainer(model, reward, args, train_dataset=dataset(tasks), rollout_func=rollouts).train()
"""

from .batch import dataset, reward
from .rollouts import Rollouts

__all__ = ["Rollouts", "dataset", "reward"]
