"""Rules that withstand a minority of arbitrary updates, and filters that prepare for them."""

from . import centres, coordinatewise, krum, mixing, spectral, subsets

__all__ = ["centres", "coordinatewise", "krum", "mixing", "spectral", "subsets"]
