import numpy as np
import pytest
import torch

from processing.core.errors import InputError
from processing.inference.unet import UNet
from processing.offline.training import trainer
from processing.offline.training.recipes import ORGAN_RECIPE
from processing.offline.training.trainer import Sample, Schedule, train_on_samples

SCHEDULE = Schedule(60, 2, 0.005)


def draw_bright_blocks(rng):
    target = np.kron(rng.random((1, 4, 4, 4)) > 0.7, np.ones((1, 4, 8, 8))).astype(np.float32).repeat(3, 0)
    return Sample(target[:1] + rng.normal(0, 0.2, target[:1].shape), target, np.ones_like(target))


def create_small_network():
    torch.manual_seed(0)
    architecture = ORGAN_RECIPE.architecture
    two_levels = {name: getattr(architecture, name)[:2] for name in ("features", "kernels", "strides", "encoder_convs")}
    return UNet(architecture.model_copy(update=two_levels | {"decoder_convs": (1,), "outputs": 3}))


@pytest.fixture(scope="module", autouse=True)
def deterministic_trainer():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(trainer, "WARM_UP_STEPS", 1)
        monkeypatch.setattr(trainer, "select_device", lambda: torch.device("cpu"))  # a GPU sums in no fixed order
        yield


@pytest.fixture(scope="module")
def trained_network(tmp_path_factory):
    network = create_small_network()
    train_on_samples(network, draw_bright_blocks, SCHEDULE, tmp_path_factory.mktemp("run") / "checkpoint.pt")
    return network


def test_network_learns_to_segment_bright_blocks(trained_network):
    inputs, target, _ = draw_bright_blocks(np.random.default_rng(99))
    predicted = trained_network(torch.tensor(inputs[None]).float())[0, 0] > 0
    assert np.mean(predicted.numpy() == target[0]) > 0.9


def test_interrupted_run_resumes_to_the_same_weights(trained_network, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    checkpoint_path = tmp_path / "checkpoint.pt"
    remaining_draws = iter(range(17))

    def draw_until_interrupted(rng):
        if next(remaining_draws, None) is None:
            raise KeyboardInterrupt
        return draw_bright_blocks(rng)

    with pytest.raises(KeyboardInterrupt):
        train_on_samples(create_small_network(), draw_until_interrupted, SCHEDULE, checkpoint_path)
    assert torch.load(checkpoint_path)["step"] == 8
    resumed_network = create_small_network()
    train_on_samples(resumed_network, draw_bright_blocks, SCHEDULE, checkpoint_path)
    torch.testing.assert_close(resumed_network.state_dict(), trained_network.state_dict(), atol=1e-4, rtol=1e-5)


def test_non_finite_samples_raise_before_they_reach_weights_or_checkpoint(tmp_path):
    def draw_invalid_sample(rng):
        return draw_bright_blocks(rng)._replace(weights=np.full((3, 16, 32, 32), np.nan))

    network = create_small_network()
    with pytest.raises(InputError, match="diverged"):
        train_on_samples(network, draw_invalid_sample, Schedule(30, 1), tmp_path / "checkpoint.pt")
    assert all(parameter.isfinite().all() for parameter in network.parameters())
    assert not (tmp_path / "checkpoint.pt").exists()
