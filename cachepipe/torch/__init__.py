"""Datasets in torchdata's loaders. Needs `pip install 'cachepipe[torch]'`."""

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
