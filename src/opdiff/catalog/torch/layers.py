"""Products, convolutions, pools, normalizations, resampling, attention and losses."""

from opdiff.catalog.torch.common import suite

PRODUCT = suite(
    "product",
    {
        "matmul": [
            "x(5) @ y(5)",
            "cube @ y(4)",
            "x(3) @ cube",
            "x(2,1,3,4) @ y(5,4,2)",
            "x(3,0) @ y(0,2)",
            "i @ j.t()",
            "half(3,300) @ half(300,2)",
            "x.t() @ y",
            "varying @ varying.t()",
        ],
        "mm": ["torch.mm(x, w(6,3))", "torch.mm(long * 2**20, long.t() * 2**20 + 1)"],
        "bmm": ["torch.bmm(cube, y(2,4,5))"],
        "addmm": [
            "torch.addmm(x(3), y, w(6,3), beta=0.5, alpha=-2)",
            "torch.addmm(w(3), y, w(6,3), alpha=2)",
            "torch.addmm(nonfinite(4,3), y, w(6,3), beta=0)",
            "torch.addmm(w(4,1), y, w(6,3))",
            "torch.addmm(w(3), y, w(6,3), beta=0.5)",
        ],
        "baddbmm": [
            "torch.baddbmm(nonfinite(2,3,5), cube, y(2,4,5), beta=0)",
            "torch.baddbmm(x(5), cube, y(2,4,5), beta=2, alpha=0.5)",
        ],
        "addmv": ["torch.addmv(x(4), y, z(6), beta=-1, alpha=2)"],
        "linear": [
            "F.linear(cube, w(5,4), w(5))",
            "F.linear(x(4), w(5,4))",
            "F.linear(x, w(6))",
            "F.linear(x, y, z(4))",
            "F.linear(x, w(3,6), w(1))",
            "F.linear(brain, brain(3,6))",
        ],
        "einsum": [
            'torch.einsum("ii->i", x(4,4))',
            'torch.einsum("b...,b...->...", cube, y(2,3,4))',
            'torch.einsum("ab,cb", x, y)',
            'torch.einsum("ab,ab->a", x, y(1,6))',
        ],
        "tensordot": ["torch.tensordot(cube, y(4,3,2), ([1, 2], [1, 0]))"],
        "linalg_cross": ["torch.linalg.cross(x(3,3), y(3,3), dim=0)"],
        "cdist": ["torch.cdist(x, y, p=1)", "torch.cdist(x, y, p=inf)", "torch.cdist(x, y)"],
        "pdist": ["F.pdist(x, p=3)"],
        "cosine_similarity": [
            "F.cosine_similarity(x * 1e-5, y * 1e-5, eps=1e-3)",
            "F.cosine_similarity(x, y(1,6), dim=0)",
        ],
    },
)

CONVOLUTION = suite(
    "convolution",
    {
        "conv1d": [
            "F.conv1d(signal, w(6,2,3), w(6), stride=2, padding=3, dilation=2, groups=2)",
            'F.conv1d(signal, w(3,4,4), padding="same")',
            "F.conv1d(x(4,9), w(3,4,2))",
        ],
        "conv2d": [
            'F.conv2d(image, w(3,4,2,4), padding="same", dilation=(3, 1))',
            "F.conv2d(image, w(8,1,3,3), w(8), groups=4)",
            "F.conv2d(image, w(2,4,1,1), stride=3, padding=2)",
            "F.conv2d(image, x(3,4,3,2), y(3), stride=(2, 1))",
            "F.conv2d(x(4,5,5), w(3,4,3,3))",
            'F.conv2d(image.transpose(2, 3), w(3,4,3,2), padding="valid")',
        ],
        "conv3d": ["F.conv3d(volume, w(4,1,2,3,2), w(4), stride=(1, 2, 1), padding=(1, 0, 2), groups=2)"],
        "conv_transpose1d": ["F.conv_transpose1d(signal, w(4,3,3), stride=3, padding=2, output_padding=2)"],
        "conv_transpose2d": [
            "F.conv_transpose2d(image, w(4,3,3,2), w(6), stride=2, padding=1, output_padding=1, groups=2)",
            "F.conv_transpose2d(image, w(4,2,2,2), dilation=3, output_padding=2)",
            "F.conv_transpose2d(image, w(4,1,2,2), stride=3, groups=4)",
            "F.conv_transpose2d(image, w(4,2,2,2), stride=2, padding=3)",
        ],
        "conv_transpose3d": ["F.conv_transpose3d(volume, w(2,3,2,2,2), stride=2, padding=1)"],
    },
)

POOL = suite(
    "pool",
    {
        "max_pool1d": ["F.max_pool1d(signal, 2, ceil_mode=True)", "F.max_pool1d(signal, 3, 1, 1, 2)"],
        "max_pool2d": [
            "F.max_pool2d(image, 3, 2, 1, ceil_mode=True)",
            "F.max_pool2d(image, 2, 3, 1, ceil_mode=True)",
            "F.max_pool2d(image, (2, 3), 1, dilation=2)",
            "F.max_pool2d(image - 9, 2, padding=1)",
            "F.max_pool2d(x(2,5,5), 2)",
            "F.max_pool2d(image, 1, 2)",
        ],
        "max_pool2d_with_indices": [
            "F.max_pool2d(image, 2, return_indices=True)",
            "F.max_pool2d(image, 3, 2, 1, return_indices=True)",
            "F.max_pool2d(ties(1,2,4,4), 2, return_indices=True)",
        ],
        "max_pool3d_with_indices": ["F.max_pool3d(volume, 2, return_indices=True)"],
        "avg_pool1d": ["F.avg_pool1d(signal, 4, 3, 2, ceil_mode=True)"],
        "avg_pool2d": [
            "F.avg_pool2d(image, 2, divisor_override=3)",
            "F.avg_pool2d(image, 3, 2, 1)",
            "F.avg_pool2d(image, 3, 2, 1, count_include_pad=False)",
            "F.avg_pool2d(image, 3, 2, 1, ceil_mode=True)",
            "F.avg_pool2d(image, 2, ceil_mode=True)",
            "F.avg_pool2d(image, 2, 3, 1, True, False)",
        ],
        "avg_pool3d": [
            "F.avg_pool3d(volume, 2, 2, 1, ceil_mode=True)",
            "F.avg_pool3d(volume, 2, divisor_override=1)",
        ],
        "adaptive_avg_pool1d": ["F.adaptive_avg_pool1d(signal, 4)"],
        "adaptive_avg_pool2d": [
            "F.adaptive_avg_pool2d(image, (3, 5))",
            "F.adaptive_avg_pool2d(image, (9, None))",
            "F.adaptive_avg_pool2d(image, 1)",
        ],
        "adaptive_avg_pool3d": ["F.adaptive_avg_pool3d(volume, (3, 2, 4))"],
        "adaptive_max_pool2d": [
            "F.adaptive_max_pool2d(image, (3, 5))",
            "F.adaptive_max_pool2d(image, (7, 2), return_indices=True)",
        ],
    },
)

NORMALIZATION = suite(
    "normalization",
    {
        "softmax": [
            "huge.softmax(1)",
            "cube.softmax(0)",
            "x.masked_fill(mask, -inf).softmax(1)",
            "scalar.softmax(0)",
            "half.softmax(1, dtype=torch.float32)",
            "image.softmax(1)",
            "varying.softmax(1)",
        ],
        "log_softmax": [
            "(wide * 20).log_softmax(1)",
            "cube.log_softmax(-2)",
            "x.masked_fill(mask.tril(), -inf).log_softmax(1)",
        ],
        "layer_norm": [
            "F.layer_norm(cube, (3, 4), w(3,4), w(3,4))",
            "F.layer_norm(offset, (6,))",
            "F.layer_norm(x, (6,), None, w(6), eps=0.5)",
            "F.layer_norm(x * 1e-4, (6,), eps=1e-12)",
            "F.layer_norm(x(3,1), (1,), w(1), w(1))",
        ],
        "native_layer_norm": ["torch.native_layer_norm(cube, (3, 4), None, None, 0.1)"],
        "rms_norm": ["F.rms_norm(x * 1e-4, (6,))", "F.rms_norm(cube, (3, 4), w(3,4), eps=0.5)"],
        "group_norm": [
            "F.group_norm(image, 2, w(4), w(4), eps=0.5)",
            "F.group_norm(x, 2)",
            "F.group_norm(offset(2,4,9), 4)",
            "F.group_norm(image, 1, None, w(4))",
        ],
        "instance_norm": [
            "F.instance_norm(image, eps=0.5)",
            "F.instance_norm(signal, w(4), positive(4), use_input_stats=False)",
        ],
        "batch_norm": [
            "F.batch_norm(image, w(4), w(4).abs(), w(4), w(4), eps=0.5)",
            "F.batch_norm(x, y(6), positive(6))",
            "F.batch_norm(signal, None, None, training=True)",
        ],
        "linalg_vector_norm": ["F.normalize(x * 1e-3, eps=0.1)", "F.normalize(cube, p=1, dim=0)"],
        "avg_pool3d": ["F.local_response_norm(image, 2, alpha=0.5)"],
    },
)

RESAMPLE = suite(
    "resample",
    {
        "upsample_nearest1d": ["F.interpolate(signal, 4)"],
        "upsample_nearest2d": [
            "F.interpolate(image, (10, 5))",
            "F.interpolate(image, scale_factor=1.7)",
            "F.interpolate(image, scale_factor=0.6)",
        ],
        "_upsample_nearest_exact2d": ['F.interpolate(image, (10, 5), mode="nearest-exact")'],
        "upsample_nearest3d": ["F.interpolate(volume, scale_factor=1.5)"],
        "upsample_linear1d": ['F.interpolate(signal, scale_factor=1.7, mode="linear")'],
        "upsample_bilinear2d": [
            'F.interpolate(image, (10, 5), mode="bilinear")',
            'F.interpolate(image, scale_factor=1.7, mode="bilinear")',
            'F.interpolate(image, scale_factor=1.7, mode="bilinear", align_corners=True)',
            'F.interpolate(image, (1, 1), mode="bilinear")',
            'F.interpolate(image, (1, 3), mode="bilinear", align_corners=True)',
        ],
        "upsample_bicubic2d": [
            'F.interpolate(image, (10, 5), mode="bicubic")',
            'F.interpolate(image, (10, 5), mode="bicubic", align_corners=True)',
        ],
        "upsample_trilinear3d": ['F.interpolate(volume, (3, 7, 4), mode="trilinear")'],
        "_upsample_bilinear2d_aa": ['F.interpolate(image, (3, 5), mode="bilinear", antialias=True)'],
        "_upsample_bicubic2d_aa": ['F.interpolate(image, (3, 5), mode="bicubic", antialias=True)'],
        "grid_sampler": [
            "F.grid_sample(image, x(2,3,3,2), align_corners=False)",
            'F.grid_sample(image, x(2,3,3,2), "nearest", "border", True)',
            'F.grid_sample(image, x(2,3,3,2), "bilinear", "reflection", False)',
            'F.grid_sample(image, x(2,3,3,2), "bicubic", "border", False)',
        ],
        "affine_grid_generator": ["F.affine_grid(x(2,2,3), (2, 1, 3, 4), align_corners=False)"],
    },
)

ATTENTION = suite(
    "attention",
    {
        "scaled_dot_product_attention": [
            "F.scaled_dot_product_attention(x(1,2,3,4), y(1,2,5,4), z(1,2,5,4), is_causal=True)",
            "F.scaled_dot_product_attention(x(1,2,3,4), y(1,2,5,4), z(1,2,5,6), scale=-0.7)",
            "F.scaled_dot_product_attention(x(1,2,3,4), y(1,2,5,4), z(1,2,5,4), mask(3,5).tril(-1))",
            "F.scaled_dot_product_attention(x(1,2,3,4), y(1,2,5,4), z(1,2,5,4), wide(1,5))",
            "F.scaled_dot_product_attention(x(1,4,3,4), y(1,2,5,4), z(1,2,5,4), enable_gqa=True)",
            "F.scaled_dot_product_attention(x(3,4), y(5,4), z(5,4), scale=1.0)",
        ],
    },
)

LOSS = suite(
    "loss",
    {
        "cross_entropy_loss": [
            "F.cross_entropy(x, places(4).long(), label_smoothing=0.3)",
            "F.cross_entropy(x, places(4).long(), positive(6))",
            "F.cross_entropy(x(5,4), repeated.long(), ignore_index=1)",
            'F.cross_entropy(x, y.softmax(1), reduction="none")',
        ],
        "nll_loss_nd": ["F.nll_loss(x(5,4), repeated.long(), positive(4), ignore_index=3)"],
        "binary_cross_entropy": ['F.binary_cross_entropy(mask.float(), flags.float(), reduction="none")'],
        "binary_cross_entropy_with_logits": [
            "F.binary_cross_entropy_with_logits(wide * 10, mask.float(), pos_weight=positive(6))"
        ],
        "smooth_l1_loss": ["F.smooth_l1_loss(x, y, beta=0.5)"],
        "huber_loss": ['F.huber_loss(x, y, delta=0.5, reduction="sum")'],
        "kl_div": ['F.kl_div(x, zeros.abs(), reduction="none")'],
    },
)
