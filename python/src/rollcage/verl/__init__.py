"""Trains with verl. Set `actor_rollout_ref.rollout.agent.agent_loop_manager_class=rollcage.verl.Manager`."""

from .loop import AgentLoop
from .manager import Manager

__all__ = ["AgentLoop", "Manager"]
