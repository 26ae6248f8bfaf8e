"""JAX imports this module when it looks for platforms. It loads xlift only for those who asked for it."""

import jax


def initialize() -> None:
    if "xlift" in (jax.config.values["jax_platforms"] or "").split(","):
        from xlift import _jax

        _jax.register()
