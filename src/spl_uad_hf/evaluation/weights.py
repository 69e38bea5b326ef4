"""How much each presentation counts when a checkpoint or a threshold is chosen.

Counted by the picture, one long recording or one large dataset would decide for every other camera.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spl_uad_hf.labels import LIVE

ORIGIN = ["source", "subject", "video"]
FULL_SOURCE = 10  # With fewer presentations of a class, a source counts for less: each one would weigh too much.
_TOTAL = 2**30  # Weights are whole numbers, as the counts of `ErrorCurve` are.


def source_weights(
    rows: pd.DataFrame, labels: Sequence[str], trained_sources: Collection[str] = ()
) -> NDArray[np.int64]:
    """Within live and within attack, weigh each source alike, and within a source each subject, or else each video.

    Sources that training lacked show what a new camera costs, so their weight is doubled.

    Args:
        rows: With the columns of `ORIGIN`.
        labels: One of `LABELS` for each row.
        trained_sources: The sources that the model learnt from.
    """
    names = rows[ORIGIN].reset_index(drop=True).astype(object).replace("", None)
    unit = names["subject"].fillna(names["video"]).fillna(names.index.to_series())
    table = pd.DataFrame({"is_live": np.asarray(labels) == LIVE, "source": names["source"], "unit": unit})
    by_source = table.groupby(["is_live", "source"], dropna=False, sort=False)["unit"]
    repeats = table.groupby(list(table), dropna=False, sort=False)["unit"].transform("size")
    shares = (by_source.transform("size") / FULL_SOURCE).clip(upper=1) / by_source.transform("nunique") / repeats
    shares *= np.where(table["source"].isin(trained_sources), 1, 2)
    return np.ceil(_TOTAL * shares / shares.groupby(table["is_live"]).transform("sum")).to_numpy(np.int64)
