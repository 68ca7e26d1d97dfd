"""FedCEP, in parts that also work alone."""

from collections.abc import Sequence

from testbed import Defense

from .centroids import CentroidDistillation, CentroidGuidance
from .class_aware import ClassAware
from .reports import CITATION


class FedCEP(Defense, name="fedcep"):
    """Keep rare classes from being averaged away.

    It is `class_aware`, `centroid_guidance` and `centroid_distillation`. They are a reconstruction
    from the paper's abstract and introduction, so every constant is ours. To change one, name it
    too: `[fedcep, {centroid_distillation: {weight: 1}}]`.
    """

    citation = CITATION

    def brings(self) -> Sequence[Defense]:
        return [ClassAware(), CentroidGuidance(), CentroidDistillation()]
