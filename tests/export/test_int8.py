import numpy as np
import pytest
import torch
from torch.nn import functional

from spl_uad_hf.export.int8 import mean_keeping_rotation, quantise_weight


def test_layer_norm_does_not_notice_the_rotation_which_spreads_an_outlier():
    rotation = mean_keeping_rotation(384)
    tokens = 3 + torch.randn(5, 384, generator=torch.Generator().manual_seed(0))
    tokens[:, 7] = 1000
    normed, rotated = (functional.layer_norm(each, (384,)) for each in (tokens, tokens @ rotation))
    torch.testing.assert_close(rotated @ rotation.T, normed, atol=1e-4, rtol=0)
    assert normed.abs().max() > 19
    assert rotated.abs().max() < 4.5


def correlated(count, seed):
    """Inputs that mostly lie in 8 of their 64 directions."""
    generator, mixing = torch.Generator().manual_seed(seed), mean_keeping_rotation(64)[:8]
    return torch.randn(count, 8, generator=generator) @ mixing + 0.02 * torch.randn(count, 64, generator=generator)


def test_calibration_lessens_the_error_on_other_inputs_of_the_kind():
    weight, seen, unseen = torch.randn(50, 64, generator=torch.manual_seed(0)), correlated(200, 1), correlated(200, 2)
    plain, calibrated = (
        (unseen @ (quantised * scales - weight.T)).norm()
        for quantised, scales in (quantise_weight(weight), quantise_weight(weight, seen.T @ seen))
    )
    assert calibrated < plain / 2


@pytest.mark.parametrize("moments", [None, correlated(200, 1).T @ correlated(200, 1)])
def test_no_pair_of_weights_can_saturate_16_bits(moments):
    weight = torch.randn(500, 64, generator=torch.Generator().manual_seed(0))
    weight[0], weight[1], weight[2, 1:] = 1, 0, 0
    quantised, scales = quantise_weight(weight, moments)
    pairs = quantised.numpy().astype(int).reshape(32, 2, -1)
    for same_sign in (np.maximum(pairs, 0), np.minimum(pairs, 0)):
        assert 255 * np.abs(same_sign.sum(1)).max() <= np.iinfo(np.int16).max
    assert moments is not None or ((quantised * scales - weight.T).abs() <= 0.501 * scales).all()
