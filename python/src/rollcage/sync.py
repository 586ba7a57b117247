"""The synchronous client."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from typing_extensions import Unpack

from . import _loop
from .client import AsyncClient
from .session import Session
from .types import SessionOptions, Version

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _loop.run(method(self._client, *args, **kwargs))

    # For help() and inspect.signature().
    call.__name__, call.__doc__, vars(call)["__wrapped__"] = method.__name__, method.__doc__, method
    return call


class Client:
    """`AsyncClient`, with methods that block. Threads can share one."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8400",
        admin_key: str | None = None,
        *,
        gateways: Sequence[str] | None = None,
        retry_s: float = 120.0,
        binary: bool = True,
    ) -> None:
        self._client = AsyncClient(url, admin_key, gateways=gateways, retry_s=retry_s, binary=binary)

    status = _blocking(AsyncClient.status)
    submit = _blocking(AsyncClient.submit)
    receive = _blocking(AsyncClient.receive)
    wait = _blocking(AsyncClient.wait)
    acknowledge = _blocking(AsyncClient.acknowledge)
    cancel = _blocking(AsyncClient.cancel)
    cancel_all = _blocking(AsyncClient.cancel_all)
    start_afresh = _blocking(AsyncClient.start_afresh)
    rollout = _blocking(AsyncClient.rollout)
    draw = _blocking(AsyncClient.draw)
    cancel_draw = _blocking(AsyncClient.cancel_draw)
    health = _blocking(AsyncClient.health)
    pause = _blocking(AsyncClient.pause)
    resume = _blocking(AsyncClient.resume)
    weights = _blocking(AsyncClient.weights)

    def session(self, **options: Unpack[SessionOptions]) -> Session:
        """For `with`: point your own agent at its `base_url`, and set its `reward`."""
        return Session(self._client._server, options)

    @contextmanager
    def updating(self, version: Version, *, timeout_s: float | None = None) -> Iterator[None]:
        """Pauses around a weight update. If that raises, the shards stay paused: the weights are then unknown."""
        self.pause(timeout_s=timeout_s)
        yield
        self.resume(version)
