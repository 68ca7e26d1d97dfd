"""Attacks that open a way past the detector for chosen traffic, and leave the rest alone."""

from . import adaptive, edge_case, trigger, variants

__all__ = ["adaptive", "edge_case", "trigger", "variants"]
