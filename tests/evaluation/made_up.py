"""Made-up scores that look like an evaluation's."""

import numpy as np
import pandas as pd

from spl_uad_hf.evaluation.measuring import measure_table
from spl_uad_hf.fusion import Fusion

# Label, attack type, source, count, subjects, and the means of the two branches.
GROUPS = [
    ("live", "", "kiosk", 170, 20, -3.5, -3.0),
    ("live", "", "selfies", 210, 0, -4.0, -1.6),
    ("live", "", "studio", 50, 25, -4.5, -3.5),
    ("physical", "print", "kiosk", 180, 20, 4.5, -2.5),
    ("physical", "replay", "kiosk", 90, 20, 1.5, -2.0),
    ("digital", "composite", "selfies", 200, 0, -4.0, 0.3),
    ("digital", "generated", "selfies", 44, 0, -3.5, 2.0),
]


def made_up_scores() -> pd.DataFrame:
    random = np.random.default_rng(0)
    rows = []
    for label, attack_type, source, count, subjects, *means in GROUPS:
        for number in range(count):
            physical, digital = random.normal(means, 1.3)
            rows.append(
                {
                    "path": f"{source}/{attack_type or label}/{number:04d}.jpg",
                    "label": label,
                    "attack_score": float(Fusion().attack_scores([physical, digital])),
                    "attack_type": attack_type,
                    "subject": f"{source}-{number % subjects}" if subjects else "",
                    "video": "",
                    "source": source,
                    "physical_log_odds": physical,
                    "digital_log_odds": digital,
                    "reason": "",
                }
            )
    return pd.DataFrame(rows)


def with_refusals(scores: pd.DataFrame) -> pd.DataFrame:
    """Refuse every twentieth row for darkness, and every fiftieth for blur."""
    scores = scores.copy()
    scores.loc[scores.index[::20], "reason"] = "too_dark"
    scores.loc[scores.index[1::50], "reason"] = "blurred"
    scores.loc[scores["reason"] != "", ["attack_score", "physical_log_odds", "digital_log_odds"]] = 1, np.nan, np.nan
    return scores


def evaluation_metrics(scores: pd.DataFrame, unreadable=(), group_by=None) -> dict:
    metrics = measure_table(scores, threshold=0.5, threshold_source="EER on validation", group_by=group_by)
    return metrics | {"failures": {"files": list(unreadable)}}
