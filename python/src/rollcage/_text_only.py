"""For trainers that take nothing but ids."""

import logging
from collections.abc import Iterable

from ._baselines import refuse_unsupported
from .types import Row, Status

log = logging.getLogger("rollcage")

_NO_IMAGES = "this adapter gives {} no images, so start the server with --images placeholder"
_NO_ROUTES = "{} cannot replay routed experts, so start the server without --routed-experts"


def check_server(trainer: str, status: Status, *, takes_routes: bool = False) -> None:
    """Many models that can see are trained on text alone, so only a row that has an image is refused."""
    refuse_unsupported({_NO_ROUTES.format(trainer): status.routed_experts and not takes_routes})
    if status.images:
        log.warning("an episode with an image will be refused: %s", _NO_IMAGES.format(trainer))


def check_rows(trainer: str, rows: Iterable[Row], *, takes_routes: bool = False) -> None:
    for row in rows:
        refuse_unsupported(
            {
                f"the episode {row.episode_id} has images: {_NO_IMAGES.format(trainer)}": row.images,
                _NO_ROUTES.format(trainer): row.routed_experts is not None and not takes_routes,
            }
        )
