import numpy as np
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


def test_no_pair_of_weights_can_saturate_16_bits():
    weight = torch.randn(500, 64, generator=torch.Generator().manual_seed(0))
    weight[0], weight[1], weight[2, 1:] = 1, 0, 0
    quantised, scales = quantise_weight(weight)
    pairs = quantised.numpy().astype(int).reshape(32, 2, -1)
    for same_sign in (np.maximum(pairs, 0), np.minimum(pairs, 0)):
        assert 255 * np.abs(same_sign.sum(1)).max() <= np.iinfo(np.int16).max
    assert ((quantised * scales - weight.T).abs() <= 0.501 * scales).all()
