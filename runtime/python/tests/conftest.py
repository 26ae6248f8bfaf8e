"""Selects the platform before JAX starts, as a user would."""

import os

os.environ["JAX_PLATFORMS"] = "xlift,cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
