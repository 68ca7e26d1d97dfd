from torch import Tensor

from testbed import Client, Layout, Reporter, Schema

from ..classwise import class_counts, mean_features

CITATION = "Zhan et al., Journal of Network and Computer Applications"


class ClassCounts(Reporter, name="class_counts"):
    """Each client reports how many rows it has of each class, generated ones included."""

    def report_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return (len(schema.classes),)

    def report(self, trained: Tensor, client: Client) -> Tensor:
        return class_counts(client)


class Centroids(Reporter, name="centroids"):
    """Each client reports, for each class that it holds, its trained model's mean features."""

    def report_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return layout.classifier

    def report(self, trained: Tensor, client: Client) -> Tensor:
        return mean_features(trained, client)
