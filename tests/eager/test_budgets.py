"""What the budget of a PyTorch operator lets through, and what not."""

import pytest
import torch
import torch.nn.functional as F

import opdiff

X = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
TIES = torch.tensor([[2.0, 1, 2, 0, 2, 1]])


def _last_of_ties(x, k):
    values, places = x.flip(1).sort(dim=1, descending=True, stable=True)
    return values[:, :k], x.shape[1] - 1 - places[:, :k]


def _layer_norm(x, eps):
    return (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + eps).sqrt()


def _written(x, column):
    y = x * 2
    y.t()[column].add_(x[:, 0] / 3)
    return y


PAIRS = {
    "a spelled-out norm": (lambda x: F.layer_norm(x, (32,)), lambda x: _layer_norm(x, 1e-5), X, "pass"),
    "a wrong epsilon": (lambda x: F.layer_norm(x, (32,)), lambda x: _layer_norm(x, 1e-3), X, "mismatch"),
    "a reciprocal": (lambda x: x / 3, lambda x: x * (1 / 3), X, "pass"),
    "another order of a sum": (lambda x: x @ x.T, lambda x: x.flip(1) @ x.flip(1).T, X, "pass"),
    "a product in 16 bits": (lambda x: x @ x.T, lambda x: x.half().float() @ x.T, X, "mismatch"),
    "the other GELU": (F.gelu, lambda x: F.gelu(x, approximate="tanh"), X, "mismatch"),
    "ties in topk": (lambda x: tuple(x.topk(2)), lambda x: _last_of_ties(x, 2), TIES, "pass"),
    "ties in a stable sort": (
        lambda x: tuple(x.sort(descending=True, stable=True)),
        lambda x: _last_of_ties(x, 6),
        TIES,
        "mismatch",
    ),
    "ties in argmax": (lambda x: x.argmax(1), lambda x: _last_of_ties(x, 1)[1][:, 0], TIES, "mismatch"),
    "a write through a view": (
        lambda x: _written(x, 1),
        lambda x: _written(x.double(), 1).float(),
        X,
        "pass",
    ),
    "a write to another place": (lambda x: _written(x, 1), lambda x: _written(x, 2), X, "mismatch"),
    "a number read from a sum": (
        lambda x: x / x.sum().item(),
        lambda x: x / x.flip(1).double().sum().float(),
        X - X.mean() + 1e-4,
        "pass",
    ),
    "a number in bfloat16": (
        lambda x: x * 0.1,
        lambda x: x * torch.tensor([0.1]).bfloat16(),
        X.bfloat16(),
        "pass",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_verdict(name):
    right, other, example, verdict = PAIRS[name]
    (result,) = opdiff.check(right, inputs=(example,), against=other, targets="torch", example_only=True)
    assert result.verdict == verdict, result.message
