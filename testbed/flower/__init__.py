"""Take the defense that won into your own Flower app: a strategy, and a mod for its clients."""

from testbed.flower.mod import client_mod
from testbed.flower.strategy import Defended

__all__ = ["Defended", "client_mod"]
