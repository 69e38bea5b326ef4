"""Which of a face's pixel values a branch looks at."""

from torch import Tensor
from torch.nn import functional

from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import DIGITAL
from spl_uad_hf.media.crops import CropSettings

# Beside a close-up, the wide crop is shrunk by this, which halves its cost. A saved model's weights depend on it.
WIDE_SCALE = 0.75


def seen_by(family: str, pixel_values: Tensor, crop: CropSettings, patch_size: int) -> Tensor:
    """Return the (faces, 3, side, side) pictures that go up the image tower for a family's branch."""
    height, width = pixel_values.shape[-2:]
    # The towers would stretch their positions to any size, and give a score that means nothing.
    if (height, width) != crop.input_shape[1:]:
        square = f"{crop.image_size} x {crop.image_size}"
        wanted = f"two crops of {square} side by side" if crop.close_up_width else f"one crop of {square}"
        raise DataError(
            f"This model takes {wanted}, but pixel_values are {width} x {height}. "
            "Make them with the model's own image processor."
        )
    if not crop.close_up_width:
        return pixel_values
    if family == DIGITAL:
        return pixel_values[..., height:]
    side = max(1, int(WIDE_SCALE * height / patch_size)) * patch_size
    return functional.interpolate(pixel_values[..., :height], (side, side), mode="bilinear")
