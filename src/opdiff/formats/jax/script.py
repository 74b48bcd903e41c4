"""Lines that the reproducers of all routes from JAX share."""

MAKE = """
    import runpy
    import jax
    function, example = runpy.run_path(source)["make"]()
"""
