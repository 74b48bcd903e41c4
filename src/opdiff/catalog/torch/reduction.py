"""Reductions, running ones, and searches."""

from opdiff.catalog.lines import each
from opdiff.catalog.torch.common import suite

REDUCE = suite(
    "reduce",
    each("{1}.{0}(1)", "sum mean prod amax amin logsumexp nansum nanmean", "nonfinite(6,3)"),
    each("{1}.{0}(1)", "sum prod any all count_nonzero logsumexp", "empty"),
    each("{1}.{0}(0)", "sum amax amin any all", "byte mask vast"),
    each("{1}.{0}()", "sum mean prod max min any argmax", "scalar"),
    {
        "sum": [
            "cube.sum(())",
            "cube.sum((0, -1), keepdim=True)",
            "signed.sum()",
            "wide.sum(1, dtype=torch.int32)",
            "half(3,700).sum(1)",
            "large.sum()",
            "varying.sum(1)",
            "x.t().sum(0)",
        ],
        "mean": [
            "cube.mean((0, 2))",
            "i.mean(1, dtype=torch.float32)",
            "image.mean((2, 3))",
            "image.mean((-1, -2), keepdim=True)",
            "image.mean((1, 2), keepdim=True)",
            "varying.mean(1)",
            "half(3,700).mean(1)",
        ],
        "prod": ["signed(3,4).prod(1)", "few(3,4).prod()", "mask.prod(0)"],
        "amax": ["lowest.amax(1)", "cube.amax()", "cube.amax((0, 2), keepdim=True)"],
        "max": [
            "ties.max(1)",
            "ties.max(0, keepdim=True)",
            "torch.stack([nans.max(), x.max()])",
            "nans(8,2).max(1).values",
            "byte.max(1)",
        ],
        "min": ["ties.min(1)", "infinite.min(0)", "torch.stack([nans.min(), x.min()])"],
        "aminmax": ["torch.aminmax(x, dim=1)"],
        "any": ["cube.any(dim=(0, 2))", "small.any(1)", "mask.any(dim=())"],
        "all": ["few.all(1)", "zeros.all(0, keepdim=True)"],
        "logsumexp": ["lowest.logsumexp(1)", "huge.logsumexp(1)", "few.logsumexp(1)"],
        "var": [
            "offset.var(1)",
            "x.var(0, correction=2)",
            "x.var(correction=0)",
            "x.var(1, correction=0.5)",
            "cube.var((0, 2), keepdim=True)",
        ],
        "std": ["x.std(1)", "x.std(1, correction=3)"],
        "var_mean": ["torch.var_mean(x, 1, correction=2)"],
        "linalg_vector_norm": [
            "torch.linalg.vector_norm(x, 0, 1)",
            "torch.linalg.vector_norm(zeros, 0, 1)",
            "torch.linalg.vector_norm(x, -inf, 1)",
            "torch.linalg.vector_norm(x, inf)",
            "torch.linalg.vector_norm(x, 3, 0)",
            "torch.linalg.vector_norm(x, -1, 0)",
            "torch.linalg.vector_norm(cube, keepdim=True)",
            "torch.linalg.vector_norm(x, 1, (0, 1))",
        ],
        "trace": ["x.trace()"],
    },
)

RUNNING = suite(
    "running",
    each("{1}.{0}(1)", "cumsum cumprod cummax cummin", "x few"),
    {
        "cumsum": [
            "mask.cumsum(0)",
            "vast.cumsum(1)",
            "byte.cumsum(1)",
            "wide.cumsum(1, dtype=torch.int32)",
            "infinite.cumsum(1)",
            "scalar.cumsum(0)",
            "empty.cumsum(1)",
        ],
        "cumprod": ["zeros.cumprod(1)"],
        "cummax": ["ties.cummax(1)"],
        "logcumsumexp": ["(wide * 10).logcumsumexp(1)"],
        "diff": ["x.diff(2, dim=0)", "mask.diff()", "x.diff(prepend=y)"],
    },
)

SEARCH = suite(
    "search",
    each("{1}.{0}(1)", "argmax argmin", "ties byte vast infinite"),
    {
        "argmax": ["ties.argmax()", "cube.argmax(keepdim=True)", "lowest.argmax(1)", "ties(3,70).argmax(1)"],
        "topk": [
            "x.topk(3, 0, largest=False)",
            "byte.topk(2).values",
            "vast.topk(2).values",
            "x.topk(6)",
            "x.topk(0)",
            "x.topk(3, sorted=False)",
            "infinite.topk(5).values",
        ],
        "sort": [
            "ties.sort(stable=True)",
            "ties.sort(stable=True, descending=True)",
            "x.sort(0)",
            "nans.sort().values",
            "byte.sort().values",
        ],
        "argsort": ["x.argsort(0, descending=True)", "ties(2,40).argsort(stable=True)"],
        "median": ["x.median()", "x.median(1)", "nans(12,2).median(1).values"],
        "kthvalue": ["x.kthvalue(2, 1)"],
        "searchsorted": [
            "torch.searchsorted(whole(12).sort().values, whole)",
            "torch.searchsorted(whole(12).sort().values, whole, right=True)",
        ],
        "bucketize": [
            "torch.bucketize(whole, torch.tensor([-2.0, 0.0, 1.0, 3.0]))",
            "torch.bucketize(whole, torch.tensor([-2.0, 0.0, 1.0, 3.0]), right=True)",
        ],
        "nonzero": ["zeros.nonzero()", "nonfinite.nonzero()"],
    },
)
