import pytest
from support import judge


@pytest.fixture(scope="session")
def simulated_quick_level():
    return judge("--impl", "cuda-sim")
