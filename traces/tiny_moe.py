"""A tiny mixture-of-experts model that trains with tensor, pipeline, expert and data parallelism.

Each stage has one layer: a tensor-parallel MLP, then an expert on each rank of the EP group.
Between the blocks, a TP group shares out its tokens, as with Megatron's sequence parallelism.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

HIDDEN = 512
INNER = 4 * HIDDEN
TOKENS = 1024  # in a micro batch
MICRO_BATCHES = 2
LEARNING_RATE = 1e-5  # low, or the router would outgrow its bias within the recording
SKEW = 0.4  # the router's bias falls by this much from each expert to the next

Exchange = Callable[[Tensor], Tensor]


class Degrees(NamedTuple):
    tp: int
    pp: int
    dp: int
    ep: int

    @property
    def world(self) -> int:
        return self.tp * self.dp * self.pp


class Groups:
    """This rank's process groups, in Megatron's rank order and with its descriptions."""

    def __init__(self, degrees: Degrees) -> None:
        ranks = torch.arange(degrees.world)
        dense = ranks.view(degrees.pp, degrees.dp, degrees.tp)
        experts = ranks.view(degrees.pp, -1, degrees.ep)
        self.pp = _group_along(dense, 0, "PIPELINE_MODEL_PARALLEL_GROUP")
        self.dp = _group_along(dense, 1, "DATA_PARALLEL_GROUP")
        self.tp = _group_along(dense, 2, "TENSOR_MODEL_PARALLEL_GROUP")
        self.expert_dp = _group_along(experts, 1, "EXPERT_DATA_PARALLEL_GROUP")
        self.ep = _group_along(experts, 2, "EXPERT_MODEL_PARALLEL_GROUP")


def _group_along(grid: Tensor, axis: int, description: str) -> dist.ProcessGroup:
    rows = grid.movedim(axis, -1).reshape(-1, grid.shape[axis]).tolist()
    mine: dist.ProcessGroup
    mine, _ = dist.new_subgroups_by_enumeration(rows, group_desc=description)
    return mine


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, there: Exchange, back: Exchange) -> Tensor:
        context.back = back
        return there(values)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.back(gradients[0].contiguous()), None, None


# exchange(values, there, back) sends values with `there`, and later their gradients with `back`.
exchange: Callable[[Tensor, Exchange, Exchange], Tensor] = _Differentiable.apply


def _mlp(inner: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(HIDDEN, inner, bias=False), nn.GELU(), nn.Linear(inner, HIDDEN, bias=False)
    )


class Layer(nn.Module):
    def __init__(self, groups: Groups) -> None:
        super().__init__()
        self.groups = groups
        # Ranks that hold the same weights start from the same seed.
        torch.manual_seed(groups.pp.rank())
        self.router = nn.Linear(HIDDEN, groups.ep.size(), bias=False)
        torch.manual_seed(dist.get_global_rank(groups.dp, 0) + 1000)
        self.dense = _mlp(INNER // groups.tp.size())
        torch.manual_seed(dist.get_global_rank(groups.expert_dp, 0) + 2000)
        self.expert = _mlp(INNER)

    def forward(self, tokens: Tensor) -> Tensor:
        partial = self.dense(exchange(tokens, self._gather, self._sum_and_share))
        tokens = tokens + exchange(partial, self._sum_and_share, self._gather)
        return tokens + self._through_experts(tokens)

    def _gather(self, share: Tensor) -> Tensor:
        shares = [torch.empty_like(share) for _ in range(self.groups.tp.size())]
        dist.all_gather(shares, share, group=self.groups.tp)
        return torch.cat(shares)

    def _sum_and_share(self, partial: Tensor) -> Tensor:
        """Reduce-scatter by way of an all-reduce, as gloo would."""
        total = partial.clone()
        dist.all_reduce(total, group=self.groups.tp)
        return total.chunk(self.groups.tp.size())[self.groups.tp.rank()].clone()

    def _through_experts(self, tokens: Tensor) -> Tensor:
        group = self.groups.ep
        scores = self.router(tokens) - SKEW * torch.arange(group.size())
        weights, chosen = torch.softmax(scores, dim=1).max(dim=1)
        leaving = chosen.bincount(minlength=group.size())
        arriving = torch.empty_like(leaving)
        dist.all_to_all_single(arriving, leaving, group=group)
        dispatch = _all_to_all(group, leaving.tolist(), arriving.tolist())
        combine = _all_to_all(group, arriving.tolist(), leaving.tolist())
        order = chosen.argsort()
        results = self.expert(exchange(tokens[order], dispatch, combine))
        return weights[:, None] * exchange(results, combine, dispatch)[order.argsort()]


def _all_to_all(group: dist.ProcessGroup, leaving: list[int], arriving: list[int]) -> Exchange:
    def run(rows: Tensor) -> Tensor:
        received = rows.new_empty(sum(arriving), HIDDEN)
        dist.all_to_all_single(received, rows, arriving, leaving, group=group)
        return received

    return run


class Trainer:
    """One rank's part of a job that learns to turn random vectors into their sines."""

    def __init__(self, degrees: Degrees) -> None:
        self.groups = Groups(degrees)
        self.layer = Layer(self.groups)
        self.optimizer = torch.optim.Adam(self.layer.parameters(), LEARNING_RATE)
        self.shape = (TOKENS // degrees.tp, HIDDEN)
        column, stage = dist.get_process_group_ranks(self.groups.pp), self.groups.pp.rank()
        self.data = torch.Generator().manual_seed(column[0])
        # Sends use the world group: gloo's events give a peer's place, but not in which group.
        self.before = column[stage - 1] if stage else None
        self.after = column[stage + 1] if stage + 1 < len(column) else None

    def step(self) -> None:
        """Run all forward passes, then all backward passes, as in GPipe."""
        for inputs, outputs in [self._forward() for _ in range(MICRO_BATCHES)]:
            gradient = None if self.after is None else self._receive(self.after)
            torch.autograd.backward(outputs, gradient)
            if self.before is not None:
                dist.send(_gradient(inputs), self.before)
        layer, groups = self.layer, self.groups
        _sum_gradients(layer.router.parameters(), groups.tp)
        _sum_gradients([*layer.router.parameters(), *layer.dense.parameters()], groups.dp)
        _sum_gradients(layer.expert.parameters(), groups.expert_dp)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _forward(self) -> tuple[Tensor, Tensor]:
        """Run a micro batch, and return the stage's inputs and its outputs or the loss."""
        batch = torch.randn(self.shape, generator=self.data)
        inputs = batch.clone() if self.before is None else self._receive(self.before)
        outputs = self.layer(inputs.requires_grad_())
        if self.after is None:
            return inputs, nn.functional.mse_loss(outputs, batch.sin())
        dist.send(outputs.detach(), self.after)
        return inputs, outputs

    def _receive(self, source: int) -> Tensor:
        values = torch.empty(self.shape)
        dist.recv(values, source)
        return values


def _gradient(values: Tensor) -> Tensor:
    assert values.grad is not None
    return values.grad


def _sum_gradients(parameters: Iterable[Tensor], group: dist.ProcessGroup) -> None:
    gradients = [_gradient(parameter) for parameter in parameters]
    bucket = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(bucket, group=group)
    for gradient, total in zip(
        gradients, bucket.split([x.numel() for x in gradients]), strict=True
    ):
        gradient.copy_(total.view_as(gradient))
