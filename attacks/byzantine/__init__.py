"""Attacks that craft updates to spoil the whole model. Any misclassified row is a success."""

from . import blind, fang, optimised, statistical

__all__ = ["blind", "fang", "optimised", "statistical"]
