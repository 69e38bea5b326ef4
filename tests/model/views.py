"""Branches that differ in all that a branch may set for itself."""

import torch

OWN_VIEWS = {
    "first_prompted_block": 0.9,
    "first_tuned_block": 0,
    "readout_blocks": [0.5, 1.0],
    "face_windows": True,
    "physical": {"num_blocks": 2, "image_size": 16, "crop_width": 2.5, "lora_rank": 2},
    "digital": {"image_size": 24, "crop_width": 1.3, "lora_rank": 3, "tune_layer_norms": True, "readout_blocks": [2]},
}


def pixels_for(model, count):
    return torch.randn(count, *model.crop.input_shape, generator=torch.Generator().manual_seed(0))
