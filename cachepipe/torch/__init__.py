"""Datasets in PyTorch's loaders, and in torchdata's nodes. It needs the extra `torch`.

`loaders` and `nodes` both take an epoch's order from the dataset, and their batches from `source`.
A loader's position is in `epochs`, its batches come through `workers`, and `frameworks` has what
is known of the libraries that drive it.
"""

try:
    from cachepipe.torch.loaders import loader
    from cachepipe.torch.nodes import as_node
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] in ("torch", "torchdata"):
        error.add_note(
            "cachepipe.torch needs PyTorch and torchdata: pip install 'cachepipe[torch]'"
        )
    raise

__all__ = ["as_node", "loader"]
