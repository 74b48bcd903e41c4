"""PyTorch: live modules, and the programs that `torch.export` makes of them."""
