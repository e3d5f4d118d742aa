"""Without a GPU, these tests run on a stand-in for one."""

from contextlib import nullcontext

import pytest
import torch

from tests.gpu.stand_in import pretend_cuda


@pytest.fixture(autouse=True)
def _cuda():
    with nullcontext() if torch.cuda.is_available() else pretend_cuda():
        yield
