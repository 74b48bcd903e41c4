"""The edges between formats. They never compare and never skip."""
