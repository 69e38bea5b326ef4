"""Which of a face's pixel values a branch looks at."""

from torch import Tensor
from torch.nn import functional

from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import DIGITAL
from spl_uad_hf.model.architecture import Architecture

# Beside a close-up, the wide crop is shrunk by this, which halves its cost. A saved model's weights depend on it.
WIDE_SCALE = 0.75


def seen_by(family: str, pixel_values: Tensor, architecture: Architecture, patch_size: int) -> Tensor:
    """Return the (faces, 3, side, side) pictures that go up the image tower for a family's branch."""
    if not architecture.close_up_width:
        return pixel_values
    height, width = pixel_values.shape[-2:]
    if width != 2 * height:
        raise DataError(
            f"This model takes a wide crop and a close-up side by side, but pixel_values are {width} x {height}. "
            "Make them with the model's own image processor."
        )
    if family == DIGITAL:
        return pixel_values[..., height:]
    side = max(1, int(WIDE_SCALE * height / patch_size)) * patch_size
    return functional.interpolate(pixel_values[..., :height], (side, side), mode="bilinear")
