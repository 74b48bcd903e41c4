"""The frozen types that every other layer shares. Nothing here imports a framework.

Those that travel with each call to a worker have no slots, which make pickling several times slower.
"""
