"""Generated cases: drawing them, steering the draw, and shrinking those that fail."""
