"""FCVAE, and its two controls."""

from . import controls, generative

__all__ = ["controls", "generative"]
