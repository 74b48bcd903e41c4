"""The rules for TensorFlow."""
