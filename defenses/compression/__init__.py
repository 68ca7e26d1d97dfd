"""Smaller uploads: send fewer values, round them, and make up for the loss later."""

from . import feedback, quantise, signs, sparsify

__all__ = ["feedback", "quantise", "signs", "sparsify"]
