import pytest

from tests.backends import stand_in_gpu


@pytest.fixture
def gpu(monkeypatch):
    with stand_in_gpu.install(monkeypatch):
        yield
