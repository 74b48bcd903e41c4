"""Test files written for IREE's traced TensorFlow modules."""
