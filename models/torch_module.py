"""A stock-and-flow model as a torch module, whose weights are its free parameters."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from models.evaluate import Backend
from models.form import Model, Name
from models.vectorised import Drive, Expressions


def _constant(value: float | tuple[float, ...]) -> Tensor:
    return torch.tensor(value, dtype=torch.float64)


def _lookup(xs: tuple[float, ...], ys: tuple[float, ...], x: Tensor) -> Tensor:
    places, heights = _constant(xs), _constant(ys)
    if len(xs) == 1:
        return heights[0].expand_as(x)
    x = x.clamp(xs[0], xs[-1])
    right = torch.searchsorted(places, x.detach().contiguous(), right=True).clamp(1, len(xs) - 1)
    width = places[right] - places[right - 1]
    share = (x - places[right - 1]) / torch.where(width > 0, width, 1.0)
    return torch.lerp(heights[right - 1], heights[right], share)


TORCH: Backend[Tensor] = Backend(torch, lru_cache(maxsize=4096)(_constant), _lookup)


class StockAndFlow(nn.Module):
    """Maps stocks to their net flows, over a batch of points, in float64."""

    def __init__(self, model: Model, values: Sequence[float]) -> None:
        """`values` are those of `model.free`."""
        super().__init__()
        self.weights = nn.Parameter(_constant(tuple(values)))
        self.flows = Expressions(model, model.rates.values(), TORCH)
        self.measured = Expressions(model, map(Name, model.outputs), TORCH)

    def forward(self, stocks: Tensor, drive: Drive[Tensor]) -> Tensor:
        """[stocks, points]"""
        return self.flows(stocks, drive, self.weights)

    def outputs(self, stocks: Tensor, drive: Drive[Tensor]) -> Tensor:
        """[outputs, points]: the stocks and flows that are measured."""
        return self.measured(stocks, drive, self.weights)
