"""Declarations of public intrusion data sets. They are plugins like anyone's, and hold no data."""

from . import cicflowmeter, ciciot2023, edge_iiotset, nsl_kdd, unsw_nb15

__all__ = ["cicflowmeter", "ciciot2023", "edge_iiotset", "nsl_kdd", "unsw_nb15"]
