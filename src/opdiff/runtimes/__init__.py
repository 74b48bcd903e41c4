"""What loads a model and answers calls. They never compare and never skip."""
