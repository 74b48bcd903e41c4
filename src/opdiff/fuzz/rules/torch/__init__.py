"""The rules for PyTorch."""
