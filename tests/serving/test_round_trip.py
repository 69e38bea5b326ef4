"""From a training run, through the Hub, to another process with an empty cache."""

import json
from pathlib import Path

import pytest

from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import ModelError
from tests.conftest import YUNET
from tests.hub.fake_hub import READ_TOKEN, running_hub
from tests.serving.faces import encoded, toy_faces
from tests.serving.running import chromium, post, serving_process

COLLEAGUE = """
import json, sys
from transformers import pipeline
from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.cli.main import main

pictures = sys.argv[1:]
piped = [labels[0]["label"] for labels in pipeline("image-classification", model="acme/detector")(pictures)]
rows = [each.to_dict() for each in Detector.from_pretrained("acme/detector").predict(pictures)]
print(json.dumps([piped, rows]), flush=True)
main(["serve", "--model=acme/detector", "--port=0"])
"""
WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, transformers=None, peft=None)
from spl_uad_hf.cli.main import main
main(["serve", "--model=acme/detector", "--port=0"])
"""


def test_a_colleague_gets_the_same_verdicts_every_way(trained_model, tmp_path):
    pictures = [tmp_path / "one.png", tmp_path / "two.png"]
    toy_faces("live").save(pictures[0])
    toy_faces("live", "digital").save(pictures[1])
    expected = Detector.from_pretrained(trained_model).predict(pictures)
    verdicts = [each.verdict for each in expected]
    assert verdicts == ["live", "attack"]

    with running_hub(tmp_path / "author") as hub:
        assert main(["push", f"--model={trained_model}", "--repo_id=acme/detector"]) == 0
        environment = hub.environment(tmp_path / "colleague", READ_TOKEN)
        with serving_process(["-c", COLLEAGUE, *map(str, pictures)], environment) as (process, client):
            piped, detected = json.loads(process.stdout.readline())
            assert piped == verdicts
            for rows in (detected, [post(client, path.read_bytes()).json() for path in pictures]):
                assert [row["verdict"] for row in rows] == verdicts
                scores = [row["attack_score"] for row in rows]
                assert scores == pytest.approx([each.attack_score for each in expected], abs=1e-5)
            assert list((tmp_path / "colleague").rglob("model.safetensors"))

            with chromium() as browser:
                page = browser.new_page()
                page.goto(str(client.base_url))
                for path, verdict in zip(pictures, verdicts, strict=True):
                    page.set_input_files("#file", path)
                    page.wait_for_selector(f"#result[data-state={verdict}]")
                    assert page.text_content("#verdict").lower() == verdict


def test_an_export_travels_the_same_way_and_is_served_without_torch(trained_model, tmp_path):
    assert main(["export", f"--model={trained_model}", f"--output_dir={tmp_path / 'export'}"]) == 0
    picture = encoded(toy_faces("live", "digital"))
    expected = Detector.from_pretrained(trained_model).predict(picture)

    with running_hub(tmp_path / "author") as hub:
        for folder in (trained_model, tmp_path / "export"):
            assert main(["push", f"--model={folder}", "--repo_id=acme/detector"]) == 0
        names = {
            ".gitattributes",
            "README.md",
            "config.json",
            "model.onnx",
            "preprocessor_config.json",
            "training.json",
        }
        assert set(hub.repositories["acme/detector"].files) - {YUNET.name} == names
        everything = b"".join(hub.repositories["acme/detector"].files.values())
        assert not [path for path in (tmp_path.parent, Path(__file__).parents[2]) if f"{path}/".encode() in everything]
        with pytest.raises(ModelError, match="is an ONNX export"):
            SPLUADModel.from_pretrained("acme/detector")
        with serving_process(["-c", WITHOUT_TORCH], hub.environment(tmp_path / "server", READ_TOKEN)) as (_, client):
            assert post(client, picture).json()["attack_score"] == pytest.approx(expected.attack_score, abs=1e-4)
