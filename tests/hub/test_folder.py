import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import HfApi, constants
from transformers import AutoModel, pipeline

from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.errors import ModelError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.folder import STARTER_FOLDER, mark_private, resolve_model
from spl_uad_hf.hub.upload import upload_model
from tests.hub.fake_hub import READ_TOKEN
from tests.serving.faces import toy_faces

OPENERS = {
    "Detector": lambda name, **options: Detector.from_pretrained(name, **options).runtime,
    "SPLUADModel": SPLUADModel.from_pretrained,
    "AutoModel": AutoModel.from_pretrained,
    "pipeline": lambda name, **options: pipeline("image-classification", model=name, **options).model,
}


@pytest.mark.parametrize("opener", OPENERS)
def test_a_private_id_opens_with_a_token_at_a_revision_and_then_offline(hub, trained_model, monkeypatch, opener):
    model, open_model = SPLUADModel.from_pretrained(trained_model), OPENERS[opener]
    first, first_fusion = model.push_to_hub("acme/detector").oid, model.fusion
    model.fusion = Fusion(offset=3.0, threshold_source="a test")
    model.push_to_hub("acme/detector")
    monkeypatch.delenv("HF_TOKEN")

    assert open_model("acme/detector", token=READ_TOKEN, revision=first).fusion == first_fusion
    assert open_model("acme/detector", token=READ_TOKEN).fusion.offset == 3
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert open_model("acme/detector").fusion.offset == 3
    assert not hub.requests


def test_the_cache_serves_when_the_hub_is_down(hub, trained_model):
    upload_model(trained_model, "acme/detector")
    cached = resolve_model("acme/detector")
    hub.verify_request = lambda *_: False  # Every connection is dropped.
    assert resolve_model("acme/detector") == cached
    with pytest.raises(ModelError, match="out of reach"):
        resolve_model("acme/other")
    with pytest.raises(ModelError, match="The push to acme/detector failed"):
        upload_model(trained_model, "acme/detector")


def test_a_pulled_adapter_opens(hub, trained_model):
    upload_model(trained_model, "acme/detector")
    adapter = SPLUADModel.from_pretrained("acme/detector", subfolder="adapter")
    assert adapter.fusion == SPLUADModel.from_pretrained(trained_model).fusion
    assert Detector.from_pretrained("acme/detector").predict(toy_faces("physical")).family == "physical"


def test_each_hub_failure_names_its_cause(hub, trained_model, monkeypatch):
    upload_model(trained_model, "acme/detector")
    with pytest.raises(ModelError, match=r"no model of that name.*token is valid"):
        resolve_model("acme/detectr")
    with pytest.raises(ModelError, match="has no revision 'v2'"):
        resolve_model("acme/detector", "v2")
    with pytest.raises(ModelError, match="cache holds no whole copy"):
        resolve_model("acme/detector", local_files_only=True)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ModelError, match="needs a token, and none was given"):
        resolve_model("acme/detector")


@pytest.mark.parametrize("name", ["runs/modle", "modle", "./out/model", "/no/such", "a/b/c", "~/no-such", Path("a/b")])
def test_a_mistyped_path_never_reaches_the_hub(hub, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(ModelError, match=f"The folder {name} does not exist"):
        resolve_model(name)
    assert not hub.requests


def test_a_revision_reaches_an_id_whose_owner_is_also_a_local_folder(hub, trained_model, tmp_path, monkeypatch):
    upload_model(trained_model, "acme/detector")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "acme").mkdir()
    assert (resolve_model("acme/detector", "main") / "config.json").exists()


def test_a_path_named_starter_is_that_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "starter").mkdir()
    assert resolve_model(Path("./starter")) == resolve_model("./starter") == Path("starter")
    assert resolve_model("starter") == STARTER_FOLDER


def test_private_files_stay_out_of_a_folder_that_is_uploaded_whole(hub, tmp_path):
    (folder := tmp_path / "run").mkdir()
    (folder / ".gitignore").write_text("mine.txt")
    for name in ("mine.txt", "scores.csv", "config.json"):
        (folder / name).write_text("{}")
    for _ in range(2):
        mark_private(folder, "scores.csv")
    assert (folder / ".gitignore").read_text() == "mine.txt\nscores.csv\n"
    HfApi().create_repo("acme/run")
    HfApi().upload_folder(repo_id="acme/run", folder_path=folder)
    assert set(hub.repositories["acme/run"].files) == {".gitattributes", ".gitignore", "config.json"}


FRESH_PROCESS = """
import sys
from transformers import AutoImageProcessor, AutoModel, pipeline
from transformers.pipelines import PIPELINE_REGISTRY

first, name, picture, saved = sys.argv[1:]
stock = PIPELINE_REGISTRY.supported_tasks["image-classification"]["impl"]
if first == "pipeline":
    print(pipeline(model=name, trust_remote_code=True)(picture)[0]["label"])
processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=True)
model = AutoModel.from_pretrained(name, trust_remote_code=True)
print(model.config.id2label[int(model(**processor(picture, return_tensors="pt")).logits.argmax())])
model.save_pretrained(saved)
print(pipeline(model=saved, trust_remote_code=True)(picture)[0]["label"])
assert PIPELINE_REGISTRY.supported_tasks["image-classification"]["impl"] is stock
"""


@pytest.mark.parametrize("first", ["pipeline", "processor"])
def test_a_model_opens_in_a_process_that_never_imports_us(hub, trained_model, tmp_path, first):
    upload_model(trained_model, "acme/detector")
    name = "acme/detector" if first == "pipeline" else trained_model
    toy_faces("physical").save(picture := tmp_path / "face.png")
    command = [sys.executable, "-c", FRESH_PROCESS, first, name, picture, tmp_path / "saved"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "0"})
    assert (done.returncode, set(done.stdout.split())) == (0, {"attack"}), done.stderr
    assert [path.name for path in (tmp_path / "saved").glob("*.py")] == ["modeling_spl_uad.py"]


def test_a_file_or_an_empty_name_is_no_model(trained_model):
    with pytest.raises(ModelError, match="is a file"):
        resolve_model(trained_model / "model.safetensors")
    with pytest.raises(ModelError, match="is empty"):
        resolve_model("")
