"""What PyTorch and JAX share: a model is a Python callable, and its graph is what one call ran."""
