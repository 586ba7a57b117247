"""Where slime and Miles differ. Only the one that is training is imported."""

from importlib import import_module
from typing import Any


def is_miles(args: Any) -> bool:
    return hasattr(args, "use_miles_router")


def their(args: Any, module: str, in_miles: str | None = None) -> Any:
    return import_module(f"miles.{in_miles or module}" if is_miles(args) else f"slime.{module}")


class SlimeLoop:
    """slime's own rollout loop. `state` has its tokenizer and processor, and says when a rollout is aborted."""

    def __init__(self, args: Any, data_source: Any) -> None:
        self._args, self._data_source = args, data_source
        self._rollout = their(args, "rollout.sglang_rollout")
        self.state = self._rollout.GenerateState(args)

    async def run(self, rollout_id: int, evaluation: bool) -> Any:
        if evaluation:
            return (await self._rollout.eval_rollout(self._args, rollout_id))[0]
        output, unfinished = await self._rollout.generate_rollout_async(
            self._args, rollout_id, self._data_source.get_samples
        )
        if unfinished:
            self._data_source.add_samples(unfinished)
        return output


class MilesLoop:
    """The same for Miles."""

    def __init__(self, args: Any, data_source: Any) -> None:
        self._types = their(args, "rollout.base_types")
        rollout = their(args, "rollout.inference_rollout.inference_rollout_common")
        self._rollout = rollout.InferenceRolloutFn(self._types.RolloutFnConstructorInput(args, data_source))
        self.state = self._rollout.state

    async def run(self, rollout_id: int, evaluation: bool) -> Any:
        kind = self._types.RolloutFnEvalInput if evaluation else self._types.RolloutFnTrainInput
        return await self._rollout(kind(rollout_id))
