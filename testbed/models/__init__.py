"""The networks that clients train, and how their weights lie in one flat vector."""

from testbed.models import convolutional, mlp

__all__ = ["convolutional", "mlp"]  # importing a model registers it
