import pytest

import nasa


@pytest.fixture(scope="session")
def model(tiny):
    return nasa.load(tiny, dtype="float32")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "delta.safetensors"
