"""Defenses that tell attackers from honest clients by signs, angles or past behaviour."""

from . import clustering, fldetector, hamming, trust

__all__ = ["clustering", "fldetector", "hamming", "trust"]
