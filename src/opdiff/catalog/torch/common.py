"""What the PyTorch families share."""

from opdiff.catalog.lines import Framework
from opdiff.formats.torch.builder import torch_suite

suite = Framework(torch_suite, "aten.", {"torch": "torch", "F": "torch.nn.functional"}).suite
