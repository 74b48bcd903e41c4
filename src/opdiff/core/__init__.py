"""The frozen types that every other layer shares. Nothing here imports a framework."""
