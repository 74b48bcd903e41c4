"""The samples of PyTorch's operator database, from the installed package."""

import argparse
import functools
import re
import unittest
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from opdiff.core.case import Call, Case, CaseInfo, Program, Source
from opdiff.core.errors import Unsupported, UsageError, unknown
from opdiff.core.model_format import Arguments
from opdiff.formats.names import Format
from opdiff.formats.torch.values import dtype_name, is_dense
from opdiff.frameworks import lazy
from opdiff.suites.grid import case_id

torch = lazy("torch")
pytree = lazy("torch.utils._pytree")

SUITE = "torch-opinfo"
# An operator runs in the first of these that it has, unless the flags name others.
_USUAL = ("float32", "int64", "complex64", "bool", "float64", "int32", "uint8")
# By the operators' names, why they cannot be judged.
_OPEN = {
    r"(linalg\.)?(svd|eig|eigh|eigvals|qr|geqrf)|(svd|pca)_lowrank": "its factors have no one order or sign",
    r"nn\.functional\.max_unpool\dd": "its samples write to one place twice, in no defined order",
    r"nn\.functional\.fractional_max_pool\dd": "it draws its windows at random",
    r"cauchy|exponential|geometric|log_normal": "its draws have no bounds to be judged by",
    r"jiterator_\w+": "it runs only on a GPU",
}


class _Flags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{SUITE}: {message}; it takes --samples N and --dtypes NAME,NAME")


@functools.cache
def _entries() -> Mapping[str, Any]:
    # The server that loads this can fork only while it has one thread.
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
    # Importing it forbids any change of a back end's flags, as a test would want.
    vars(torch.backends.m)["__allow_nonbracketed_mutation_flag"] = True
    return {".".join(filter(None, [each.name, each.variant_test_name])): each for each in op_db}


@functools.lru_cache(maxsize=2)
def _samples(name: str, dtype: str) -> list[Any]:
    """The database seeds each sample itself."""
    with warnings.catch_warnings(action="ignore"):
        return list(_entries()[name].sample_inputs("cpu", getattr(torch, dtype)))


def load(source: Source) -> Iterator[Case]:
    parser = _Flags(add_help=False)
    parser.add_argument("--samples", type=int)
    parser.add_argument("--dtypes", type=lambda text: text.lower().replace(",", " ").split())
    flags = parser.parse_args(source.arguments)
    if flags.samples is not None and flags.samples < 1:
        parser.error("--samples must be 1 or more")
    offered = {name: {*map(dtype_name, each.supported_dtypes("cpu"))} for name, each in _entries().items()}
    known = set().union(*offered.values())
    if stray := set(flags.dtypes or ()) - known:
        raise unknown("dtype", min(stray), known)
    for name, own in offered.items():
        usual = [each for each in _USUAL if each in own][:1]
        for dtype in [each for each in flags.dtypes if each in own] if flags.dtypes else usual:
            for number in _spread(len(_samples(name, dtype)), flags.samples):
                params = {"op": name, "dtype": dtype, "sample": str(number)}
                ops = (f"torch.{_entries()[name].name}",)
                info = CaseInfo(case_id(SUITE, params), SUITE, (Format.TORCH,), ops, params)
                yield Case(info, functools.partial(_build, name, dtype, number))


def _spread(count: int, most: int | None) -> list[int]:
    """The middles of even shares, since the first sample is often the plainest."""
    shares = min(count, most or count)
    return [(2 * at + 1) * count // (2 * shares) for at in range(shares)]


@dataclass(frozen=True)
class _Operator:
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _entries()[self.name](*args, **kwargs)


def _build(name: str, dtype: str, number: int) -> Program:
    from opdiff.formats.torch import live

    entry, sample = _entries()[name], _samples(name, dtype)[number]
    if entry.has_nondeterministic_output or "empty" in name:
        raise unittest.SkipTest("its result is memory that nothing has written")
    if why := next((why for names, why in _OPEN.items() if re.fullmatch(names, entry.name)), None):
        raise unittest.SkipTest(why)
    leaves = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
    if not all(map(is_dense, tensors)):
        raise unittest.SkipTest("it takes a tensor that no array can hold, such as a sparse one")
    if "as_strided" in name and any(each.untyped_storage().nbytes() != each.nbytes for each in tensors):
        raise unittest.SkipTest("it reads the storage around its input, which a converted model does not get")
    example = Arguments([(sample.input, *sample.args)], sample.kwargs)
    try:
        model = live.completed(live.model_of(_Operator(name), example))
    except Unsupported as error:
        raise unittest.SkipTest(str(error)) from error
    return Program(model, (Call(model.examples[0].inputs),))
