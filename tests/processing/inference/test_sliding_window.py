import pytest
import torch

from processing.inference.nnunet.sliding_window import TileSelection, predict_tiles

TILE_SHAPE = (8, 8, 8)


class TileMeanEngine:
    """Its logit depends on the whole tile, so a voxel's result changes if one of its tiles is skipped."""

    batch_size = 2

    def __call__(self, inputs):
        return inputs + 0.1 * inputs.mean(dim=(2, 3, 4), keepdim=True)

    def release_memory(self):
        pass


@pytest.mark.parametrize("tile_step", [0.5, 1])
def test_selection_keeps_the_logits_of_the_box_and_of_the_foreground_that_extends_from_it(tile_step):
    image = -1 - torch.rand(1, 80, 6, 8, generator=torch.manual_seed(0))
    image[:, 10:40, 2:4, 2:4] = 1
    arguments = (image, [TileMeanEngine()], 1, TILE_SHAPE, tile_step, [0])
    selection = TileSelection((slice(0, 12), slice(0, 2), slice(0, 2)), lambda logits: bool((logits > 0).any()))
    logits = predict_tiles(*arguments, selection)
    assert torch.allclose(logits[:, :41], predict_tiles(*arguments)[:, :41])
    assert not logits[:, 56:].any()
