"""Published remedies for clients whose data differ. None was made to withstand an attack."""

from . import calibration, creff, cwfedavg, drift, fedbn, fedproto, frozen_heads

__all__ = ["calibration", "creff", "cwfedavg", "drift", "fedbn", "fedproto", "frozen_heads"]
