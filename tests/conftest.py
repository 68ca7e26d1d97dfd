from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from testbed.data import synthetic
from testbed.federation.trainer import single_threaded

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TESTBED_CACHE", str(folder))
    return folder


@pytest.fixture
def one_thread():
    with single_threaded():
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public data samples and reference vectors are not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def _generated():
    return synthetic.generate()


@pytest.fixture
def flows(_generated):
    """A small labelled table under names that no known data set has."""
    names = {
        "Flow Duration": "duration",
        "Total Fwd Packets": "fwd_pkts",
        "Total Length of Fwd Packets": "fwd_bytes",
        "Bwd Packet Length Mean": "reply_size",
        "Flow Bytes/s": "rate",
        "Protocol": "proto",
        "Label": "label",
    }
    return _generated.head(600)[list(names)].rename(columns=names).round(2)
