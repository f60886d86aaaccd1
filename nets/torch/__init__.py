"""Layers that keep a PyTorch model's embeddings in rayps tables. No other package of rayps imports PyTorch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("rayps.nets.torch needs PyTorch: pip install 'rayps[torch]'", name="torch") from None

from .embedding import Embedding, EmbeddingBag

__all__ = ["Embedding", "EmbeddingBag"]
