"""For trainers that take nothing but ids."""

from ._baselines import refuse_unsupported


def refuse_images_and_routes(trainer: str, *, images: bool, routes: bool) -> None:
    refuse_unsupported(
        {
            f"this adapter gives {trainer} no images, so start the server with --images placeholder": images,
            f"{trainer} cannot replay routed experts, so start the server without --routed-experts": routes,
        }
    )
