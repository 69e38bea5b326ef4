import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf import SPLUADModel, TrainingSettings, train
from spl_uad_hf.fusion import sigmoid
from spl_uad_hf.hub.card import published_card, render_card
from spl_uad_hf.hub.folder import STARTER_FOLDER, STARTER_LICENSE, read_record
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.model.text_features import read_text_features
from tests.tiny import write_toy_manifest

ROOT = Path(__file__).parents[2]
PORTRAITS = ROOT.parent / "shared" / "portraits"
SETTINGS = json.loads((STARTER_FOLDER / "adapter_config.json").read_bytes())


def test_the_starter_is_a_small_adapter_on_pinned_backbones():
    files = {path.name: path.stat().st_size for path in STARTER_FOLDER.iterdir()}
    weights = {"adapter_model.safetensors", "text_features.safetensors"}
    assert files.keys() == {"adapter_config.json", "training.json", "README.md", *weights}
    assert read_text_features(STARTER_FOLDER, SETTINGS["backbone_name"])
    assert sum(files.values()) <= 12_000_000
    assert re.fullmatch(r"[\w/-]+@[0-9a-f]{40}\+[\w/-]+@[0-9a-f]{40}", SETTINGS["backbone_name"])


def test_the_card_in_the_repository_is_the_starters():
    card = published_card(render_card(SETTINGS, read_record(STARTER_FOLDER)), "starter", None)
    assert (ROOT / "model_card.md").read_text(encoding="utf-8") == card
    assert "non-commercial" in card


def test_the_starter_keeps_its_scores(starter):
    """Stored weights must mean the same in every release."""
    crop, fusion = starter.runtime.crop, starter.runtime.fusion
    (logits,) = starter.runtime.branch_logits(
        to_pixel_values([crop_face(astronaut(), Box(176, 66, 96, 96), crop)], crop)
    )
    assert sigmoid(fusion.branch_log_odds(logits)) == pytest.approx((0.07194, 0.7205), rel=0.01)


@pytest.mark.skipif(not PORTRAITS.exists(), reason="There are no sample portraits beside the repository")
def test_the_starter_lets_most_live_portraits_in(starter):
    verdicts = [row.verdict for row in starter.predict(sorted(PORTRAITS.glob("*.jpg")))]
    assert verdicts.count("live") >= 0.75 * len(verdicts) > 0


def test_the_demo_needs_no_network_after_the_first_download(starter, tmp_path):
    Image.fromarray(astronaut()).save(tmp_path / "my face.png")
    command = [sys.executable, ROOT / "examples" / "demo.py", tmp_path / "my face.png"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        no_hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "SPL_UAD_DEVICE": ""}
        result = subprocess.run(command, env=os.environ | no_hub, capture_output=True, text=True, check=True)
    assert "Retrying" not in result.stderr
    assert result.stdout.startswith(f"{tmp_path / 'my face.png'}: {starter.predict(astronaut()).verdict}\n")


def test_a_model_trained_from_the_starter_carries_its_terms_and_not_its_figures(starter, tmp_path):
    manifest = write_toy_manifest(tmp_path / "data", {"train": 2, "validation": 2})
    train(manifest, tmp_path / "model", TrainingSettings.from_recipe(init_from="starter", max_steps=1))
    assert SPLUADModel.from_pretrained(tmp_path / "model").settings.license == STARTER_LICENSE
    card = (tmp_path / "model" / "README.md").read_text(encoding="utf-8")
    assert "non-commercial" in card
    assert "NUAA" in card
    assert "What still passes" not in card
