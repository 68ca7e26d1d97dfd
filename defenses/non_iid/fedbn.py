import torch
from torch import Tensor

from testbed import Adapter, Client, InputError, Layout, Model, Personaliser


class FedBN(Adapter, Personaliser, name="fedbn"):
    """Each client keeps its BatchNorm layers to itself: scale, shift and running statistics.

    There is no global model. Without BatchNorm it would be FedAvg, so it turns `batch_norm` on in
    a model that has that parameter, and refuses any other model that has no such layer.
    """

    citation = "Li, Jiang, Zhang, Kamp and Dou, ICLR 2021"

    def adapt_model(self, model: Model) -> Model:
        return model.replace(batch_norm=True) if hasattr(model, "batch_norm") else model

    def shared_layout(self, layout: Layout) -> Layout:
        if not layout.norms:
            raise InputError("fedbn keeps BatchNorm layers local, and this model has none.")
        shared = [at for at in range(len(layout.shapes)) if at not in layout.norms]
        buffers = sum(at < layout.buffers for at in shared)
        return Layout(tuple(layout.shapes[at] for at in shared), buffers)

    def initial(self, untrained: Tensor, layout: Layout) -> Tensor:
        return untrained[_travels(layout)]

    def personalise(self, own: Tensor, shared: Tensor, layout: Layout) -> Tensor:
        return own.masked_scatter(_travels(layout), shared)

    def share(self, trained: Tensor, client: Client, layout: Layout) -> Tensor:
        return trained[_travels(layout)]


def _travels(layout: Layout) -> Tensor:
    mask = torch.ones(layout.size, dtype=torch.bool)
    for at in layout.norms:
        mask[layout.layers[at]] = False
    return mask
