"""Lines that the reproducers of all routes from PyTorch share."""

MAKE = """
    import runpy
    import torch
    module, example = runpy.run_path(source)["make"]()
"""
LOAD = """
    import torch
    program = torch.export.load(source)
"""
TENSORS = """
    def tensor(x):
        bits = x.view(f"i{x.itemsize}") if x.dtype.kind == "V" or x.dtype.isbuiltin == 2 else x
        return torch.from_numpy(bits.copy()).view(getattr(torch, x.dtype.name))
    tensors = [tensor(arrays[name]) for name in inputs]
"""
RESULTS = """
    def array(x):
        dtype = str(x.dtype).removeprefix("torch.")
        if not dtype.startswith(("bfloat", "float8")):
            return x.resolve_conj().numpy()
        import ml_dtypes
        return x.float().numpy().astype(getattr(ml_dtypes, dtype))
    results = {name: array(x) for name, x in zip(outputs, values)}
"""
