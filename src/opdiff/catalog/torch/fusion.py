"""Neighbours that optimizers fuse or fold, and near misses of those patterns."""

from opdiff.catalog.torch.common import suite

FUSED = suite(
    "fused",
    {
        "conv2d batch_norm": [
            "F.batch_norm(F.conv2d(image, w(3,4,3,3)), w(3), w(3).abs(), w(3), w(3), eps=0.5)",
            "a = F.conv2d(image, w(3,4,3,3)); F.batch_norm(a, w(3), w(3).abs()), a",
        ],
        "conv_transpose2d batch_norm": [
            "F.batch_norm(F.conv_transpose2d(image, w(4,2,2,2), groups=2), w(4), w(4).abs(), w(4), w(4))"
        ],
        "linear batch_norm": [
            "F.batch_norm(F.linear(x(2,3,6), w(3,6), w(3)), w(3), w(3).abs(), w(3), w(3))",
            "F.batch_norm(F.linear(x, w(3,6)), w(3), w(3).abs())",
        ],
        "conv2d relu": [
            "a = F.conv2d(image, w(3,4,3,3)); a.relu(), a",
            "a = F.conv2d(image, w(3,4,3,3)); a.relu() + a",
        ],
        "conv2d hardtanh": ["F.hardtanh(F.conv2d(image, w(3,4,3,3)), 0.5, 3.0)"],
        "conv2d add": ["F.conv2d(image, w(6,4,2,3)) + w(6)", "F.conv2d(image, w(3,4,3,3), w(3)) + w(3,1,1)"],
        "conv2d mul": [
            "F.conv2d(image * w(4,1,1), w(3,4,3,3), padding=1)",
            "F.conv2d(image, w(6,4,2,3), w(6)) * w(6,1)",
        ],
        "pad conv2d": [
            "F.conv2d(F.pad(image, (1, 2, 0, 1), value=0.5), w(3,4,3,3))",
            "F.conv2d(F.pad(image, (1, 2, 0, 1)), w(3,4,3,3), padding=1)",
            "F.conv2d(F.pad(image, (-1, 1, 0, 0)), w(3,4,3,3))",
        ],
        "pad max_pool2d": ["F.max_pool2d(F.pad(image - 9, (1, 1, 1, 1)), 3)"],
        "pad avg_pool2d": ["F.avg_pool2d(F.pad(image, (1, 1, 1, 1)), 3, 1, 1, count_include_pad=False)"],
        "linear relu": ["F.linear(cube, w(5,4), w(5)).relu()", "a = F.linear(x, w(3,6)); a.relu(), a"],
        "matmul add": ["x @ w(6,4) + w(4,1)", "x(4,4) @ w(4,4) + w(2,1,4)"],
        "transpose matmul": [
            "cube.transpose(1, 2) @ y(3)",
            "x(3,3,3).transpose(0, 2) @ y(3,3,3)",
            "x(3,3,3).transpose(0, 1) @ w(3,3)",
        ],
        "add relu": ["torch.add(x, y, alpha=2).relu()", "a = x + y; a.relu() * a"],
        "relu clamp": [
            "x.relu().clamp(-2, -1)",
            "x.clamp(-2, -1).relu()",
            "x.clamp(min=0.5).clamp(max=0.25).relu()",
        ],
        "mul sigmoid": ["x * (x * 1.702).sigmoid()", "x * y.sigmoid()"],
        "erf mul": ["x * 0.5 * (1 + (x / 1.5).erf())", "x * 0.5 * (1 + (x * 0.7071067811865476).erf())"],
        "mean rsqrt": [
            "x * (x.pow(2).mean(0, keepdim=True) + 0.5).rsqrt()",
            "x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * w(4,1)",
        ],
        "mean sqrt": ["a = x(4,4) - x(4,4).mean(-1); a / (a.pow(2).mean(-1) + 0.1).sqrt()"],
        "exp sum": ["x(4,4).exp() / x(4,4).exp().sum(1)"],
        "matmul softmax": [
            "((x(1,2,4,4) @ y(1,2,4,4).mT) * 0.3).softmax(-2) @ z(1,2,4,4)",
            "((x(1,2,3,4) @ y(1,2,5,4).mT) + wide(3,5)).softmax(-1) @ z(1,2,5,4)",
        ],
        "add mul": [
            "tiny + 1e-9 * x",
            "(tiny + 1e-9) * 2",
            "double * 1.000001 + 0",
        ],
        "permute reshape": [
            "image.permute(0, 2, 3, 1).reshape(2, -1)",
            "x(1,8,2,3).reshape(1, 2, 2, 2, 2, 3).permute(0, 3, 5, 1, 4, 2).reshape(1, 2, 6, 4)",
        ],
        "conv2d softmax": [
            "F.conv2d(image, w(3,4,3,3)).softmax(-1)",
            "F.conv2d(image, w(3,4,3,3)).softmax(1)",
        ],
        "conv2d cat": ["torch.cat([F.conv2d(image, w(4,4,1,1)), image], -1)"],
        "conv2d slice": ["F.conv2d(image, w(4,4,1,1))[:, 1:3, :, 2:]"],
        "conv2d mean": ["F.conv2d(image, w(4,4,1,1)).mean(-1, keepdim=True)"],
        "conv2d pad": ["F.pad(F.conv2d(image, w(4,4,1,1)), (1, 0, 2, 0))"],
        "slice cat": ["torch.cat([x[:, 3:], x[:, :3]], 1)", "torch.cat([x[:, :2], x[:, 3:]], 1)"],
    },
)
