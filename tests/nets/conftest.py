import pytest

from rayps.nets.kernels import gemm


@pytest.fixture(params=["tiles", "blas"])
def multiplier(request, monkeypatch):
    """Both ways to multiply, on any processor. With "blas", compiled code has the narrow tiles."""
    monkeypatch.setattr(gemm, "has_feature", lambda name: request.param == "tiles" and name == "avx512f")
