"""Train through Rollcage. Each trainer's adapter is a module of its own, such as `rollcage.trl`."""

from .client import AsyncClient
from .engine import EngineRequest, EngineServer, Generate, Generation
from .errors import ApiError, GroupClosed, RollcageError, Timeout, TooFewGroups, Unreachable
from .gap import LogprobCheck, LogprobFault, Recorded, check_logprobs, recorded
from .images import UnreadableImage, decode_image
from .server import LocalServer
from .session import AsyncSession, Session
from .sync import Client
from .types import (
    Episode,
    Fork,
    Group,
    GroupId,
    GroupOptions,
    Limits,
    Row,
    RowImage,
    Sampling,
    SessionOptions,
    Task,
    Version,
    delivered_share,
)

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncSession",
    "Client",
    "EngineRequest",
    "EngineServer",
    "Episode",
    "Fork",
    "Generate",
    "Generation",
    "Group",
    "GroupClosed",
    "GroupId",
    "GroupOptions",
    "Limits",
    "LocalServer",
    "LogprobCheck",
    "LogprobFault",
    "Recorded",
    "RollcageError",
    "Row",
    "RowImage",
    "Sampling",
    "Session",
    "SessionOptions",
    "Task",
    "Timeout",
    "TooFewGroups",
    "Unreachable",
    "UnreadableImage",
    "Version",
    "check_logprobs",
    "decode_image",
    "delivered_share",
    "recorded",
]
