"""Make a trained model the package's starter: `python benchmarks/ship_starter.py RUN`.

RUN is a model folder that also holds `test/` and `unseen/` from `spl-uad evaluate --group_by group`.
"""

import json
import shutil
from pathlib import Path

from jsonargparse import auto_cli

from spl_uad_hf import SPLUADModel
from spl_uad_hf.hub.card import published_card
from spl_uad_hf.hub.folder import CARD_FILE, STARTER, STARTER_FOLDER, STARTER_LICENSE

HERE = Path(__file__).parent


def main(run: Path) -> None:
    """Write the adapter into the package, and its card to `model_card.md`."""
    model = SPLUADModel.from_pretrained(run)
    model.settings.license = STARTER_LICENSE
    results = [
        {
            "dataset": "The SPL-UAD corpus",
            "split": split,
            "metrics": json.loads((run / split / "metrics.json").read_bytes()),
        }
        for split in ("test", "unseen")
    ]
    model.record |= {
        "results": results,
        "notes": {"The starter's corpus": (HERE / "starter_data.md").read_text(encoding="utf-8")},
        "result_notes": {"What still passes": (HERE / "starter_limits.md").read_text(encoding="utf-8")},
    }

    shutil.rmtree(STARTER_FOLDER, ignore_errors=True)
    model.save_adapter(STARTER_FOLDER)
    card = published_card((STARTER_FOLDER / CARD_FILE).read_text(encoding="utf-8"), STARTER, None)
    for path in (STARTER_FOLDER / CARD_FILE, HERE.parent / "model_card.md"):
        path.write_text(card, encoding="utf-8")


if __name__ == "__main__":
    auto_cli(main)
