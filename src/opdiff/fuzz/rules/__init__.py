"""How each framework's operators are drawn. A rule calls the framework's own functions."""
