"""The catalog's TensorFlow families."""
