import numpy as np
import pytest

from dcml_bridge.experiments.streams import read_images
from ewa import limits
from tests.memory import taking_under


def test_images_past_the_limit_are_refused_before_they_are_unpacked(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "omniglot.npz", images=np.zeros((20_000, 28, 28), np.uint8), labels=np.zeros(20_000))
    monkeypatch.setattr(limits, "MAX_BYTES", 80 * 2**20)
    with taking_under(5), pytest.raises(ValueError, match="over the limit of 10 MiB"):
        read_images(tmp_path)
