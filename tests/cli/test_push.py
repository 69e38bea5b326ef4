import json

import pytest

from spl_uad_hf import SPLUADModel
from spl_uad_hf.cli.main import main
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.upload import upload_model
from tests.hub.fake_hub import READ_TOKEN, Repository, running_hub
from tests.serving.faces import toy_faces


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "home") as hub:
        yield hub


@pytest.fixture
def train(toy_manifest, tiny_clip, tmp_path):
    options = [f"--data={toy_manifest}", f"--backbone={tiny_clip}", "--recipe=linear-probe", "--max_steps=1"]
    return ["train", f"--output_dir={tmp_path / 'run'}", *options]


def test_a_pushed_model_is_opened_by_its_id(hub, trained_model, tmp_path, capsys):
    assert main(["push", f"--model={trained_model}", "--repo_id=acme/detector", "--branch=v1"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith(f"{hub.url}/acme/detector/commit/")
    assert "which is private" in err

    toy_faces("digital").save(picture := tmp_path / "face.png")
    assert main(["predict", str(picture), "--model=acme/detector", "--revision=v1", "--format=jsonl"]) == 0
    assert json.loads(capsys.readouterr().out)["family"] == "digital"


def test_an_adapter_is_published_with_its_backbone(hub, tiny_clip, tmp_path, monkeypatch):
    backbone = hub.repositories["acme/clip"] = Repository(private=False)
    backbone.commit({path.name: path.read_bytes() for path in tiny_clip.iterdir()})
    model = SPLUADModel.from_backbone("acme/clip", fusion=Fusion(threshold_source="a test").to_dict())
    model.save_adapter(tmp_path / "adapter")
    monkeypatch.setattr("spl_uad_hf.hub.folder.STARTER_FOLDER", tmp_path / "adapter")

    assert main(["push", "--model=starter", "--repo_id=acme/detector", "--public", "--license=mit"]) == 0
    pushed = hub.repositories["acme/detector"]
    assert not pushed.private
    assert b"base_model:\n- acme/clip" in pushed.files["README.md"]
    assert "adapter_config.json" not in pushed.files
    del hub.repositories["acme/clip"]
    assert SPLUADModel.from_pretrained("acme/detector", cache_dir=tmp_path / "empty").settings.license == "mit"


def test_train_publishes_when_it_is_done(hub, train, tmp_path):
    assert main([*train, "--push_to_hub", "--hub_model_id=acme/detector"]) == 0
    upload_model(tmp_path / "run", "acme/again")
    pushed = hub.repositories["acme/detector"]
    assert (pushed.private, set(pushed.files)) == (True, set(hub.repositories["acme/again"].files))


@pytest.mark.parametrize(
    ("options", "token", "cause"),
    [
        (["--push_to_hub"], READ_TOKEN, "give both"),
        (["--hub_model_id=acme/old"], READ_TOKEN, "give both"),
        (["--push_to_hub", "--hub_model_id=acme/old"], "", "needs a Hub token"),
        (["--push_to_hub", "--hub_model_id=acme/old"], READ_TOKEN, "does not let this token write"),
        (["--push_to_hub", "--hub_model_id=a/b/c"], READ_TOKEN, "is not a Hub id"),
    ],
)
def test_train_checks_the_push_before_it_starts(hub, train, tmp_path, monkeypatch, capsys, options, token, cause):
    hub.repositories["acme/old"] = Repository(private=False)
    hub.repositories["acme/old"].commit({})
    monkeypatch.setenv("HF_TOKEN", token)
    assert main([*train, *options]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
