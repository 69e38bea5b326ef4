import json
import shutil
from functools import partial

import pytest
from huggingface_hub import ModelCard
from transformers import pipeline

from spl_uad_hf import SPLUADModel
from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.hub.folder import FINDER_FILE, STARTER_LICENSE, read_seen, resolve_model
from spl_uad_hf.hub.upload import upload_model
from tests.hub.fake_hub import READ_TOKEN
from tests.tiny import shake

REPO = "acme/detector"
WHOLE_MODEL = {
    ".gitattributes",
    "README.md",
    "config.json",
    "model.safetensors",
    "modeling_spl_uad.py",
    "preprocessor_config.json",
    "training.json",
    "adapter/README.md",
    "adapter/adapter_config.json",
    "adapter/adapter_model.safetensors",
    "adapter/training.json",
}


@pytest.fixture
def folder(trained_model, tmp_path):
    return shutil.copytree(trained_model, tmp_path / "model")


def card_of(hub):
    return ModelCard(hub.repositories[REPO].files["README.md"].decode())


def test_one_private_commit_holds_the_model_and_nothing_else(hub, folder, tmp_path_factory):
    for name in ("scores.csv", "face.jpg", "logs/events", "checkpoint-9/model.safetensors", "adapter/notes.txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("private")
    upload_model(folder, REPO)

    repository = hub.repositories[REPO]
    assert (set(repository.files), repository.private, len(repository.commits)) == (WHOLE_MODEL, True, 2)
    secrets = [str(tmp_path_factory.getbasetemp()), "person-", "train-0.png", *read_seen(folder)["training"]]
    everything = b"".join(repository.files.values())
    assert not [secret for secret in secrets if secret.encode() in everything]
    assert f'model_id = "{REPO}"' in card_of(hub).text


def test_transformers_ways_to_push_send_the_same(hub, trained_model, tmp_path):
    model = SPLUADModel.from_pretrained(trained_model)
    model.push_to_hub(REPO)
    model.save_pretrained(tmp_path / "saved", push_to_hub=True)
    classify = pipeline("image-classification", model=trained_model)
    classify.push_to_hub("acme/pipeline")
    classify.save_pretrained(tmp_path / "saved-pipeline", push_to_hub=True)
    assert len(hub.repositories) == 4
    for repository in hub.repositories.values():
        assert (set(repository.files), repository.private, len(repository.commits)) == (WHOLE_MODEL, True, 2)
        assert b"Intended use and limits" in repository.files["README.md"]


def test_a_push_replaces_the_earlier_model_whole_and_keeps_other_files(hub, trained_model):
    SPLUADModel.from_pretrained(trained_model).push_to_hub(REPO, max_shard_size="100KB")
    repository = hub.repositories[REPO]
    assert "model.safetensors.index.json" in repository.files
    repository.commit(repository.files | {"model.onnx": b"old", "adapter_config.json": b"{}", "LICENSE": b"mine"})
    upload_model(trained_model, REPO)
    assert set(repository.files) == WHOLE_MODEL | {"LICENSE"}


def test_a_branch_leaves_main_alone(hub, trained_model):
    commit = upload_model(trained_model, REPO, revision="next")
    assert hub.repositories[REPO].branches["next"] == commit.oid
    assert set(hub.repositories[REPO].files) == {".gitattributes"}


def test_an_edited_card_is_kept_while_it_describes_the_model(hub, folder):
    edited = (folder / "README.md").read_text().replace("license: unknown", "license: mit") + "\nAsk Zoë first.\n"
    (folder / "README.md").write_text(edited, encoding="utf-8-sig", newline="\r\n")
    model = SPLUADModel.from_pretrained(folder)
    for push in (lambda: upload_model(folder, REPO), lambda: model.push_to_hub(REPO)):
        push()
        assert (card_of(hub).data.license, "Ask Zoë first." in card_of(hub).text) == ("mit", True)
    shake(model).push_to_hub(REPO)
    assert "changed since the threshold was fitted" in card_of(hub).text


def test_a_kept_card_of_other_weights_is_not_published(hub, folder, caplog):
    with (folder / "README.md").open("a") as card:
        card.write("Ask Zoe first.\n")
    shake(SPLUADModel.from_pretrained(folder)).save_pretrained(folder)
    upload_model(folder, REPO)
    assert "Ask Zoe first." in (folder / "README.md").read_text()
    assert "changed since the threshold was fitted" in card_of(hub).text
    assert (card_of(hub).data.eval_results, set(hub.repositories[REPO].files)) == (None, WHOLE_MODEL)
    assert "README.new.md, since README.md was not written for this model" in caplog.text


@pytest.mark.parametrize(("link", "name"), [("./terms.md", "terms.md"), ("https://example.com/terms", "LICENSE")])
def test_an_own_licence_keeps_its_name_its_link_and_its_file(hub, folder, link, name):
    terms = f"license: other\nlicense_name: acme\nlicense_link: {link}"
    (folder / "README.md").write_text((folder / "README.md").read_text().replace("license: unknown", terms))
    for each in (name, "LICENSE_PLATE.jpg"):
        (folder / each).write_text("Ours alone.")
    for push in (partial(upload_model, folder), SPLUADModel.from_pretrained(folder).push_to_hub):
        hub.repositories.clear()
        push(REPO, license="other")
        assert (card_of(hub).data.license_name, card_of(hub).data.license_link) == ("acme", link)
        assert set(hub.repositories[REPO].files) == WHOLE_MODEL | {name}
    upload_model(folder, REPO, license="mit")
    assert (card_of(hub).data.license, card_of(hub).data.license_name) == ("mit", None)


def test_an_export_travels_with_its_face_finder(hub, folder):
    upload_model(folder, REPO)
    shutil.rmtree(folder / "adapter")
    (folder / "model.safetensors").rename(folder / "model.onnx")
    (folder / FINDER_FILE).write_bytes(b"finder")
    upload_model(folder, REPO)
    assert (resolve_model(REPO) / FINDER_FILE).read_bytes() == b"finder"
    assert "modeling_spl_uad.py" not in hub.repositories[REPO].files


def test_a_licence_reaches_the_card_and_the_configs(hub, trained_model):
    upload_model(trained_model, REPO, license="cc-by-nc-4.0")
    assert card_of(hub).data.license == SPLUADModel.from_pretrained(REPO).settings.license == "cc-by-nc-4.0"
    assert card_of(hub).data.eval_results
    assert json.loads((trained_model / "config.json").read_bytes())["license"] is None


def test_the_starters_terms_cannot_be_replaced(hub, trained_model):
    model = SPLUADModel.from_pretrained(trained_model)
    model.settings.license = STARTER_LICENSE
    with pytest.raises(SettingsError, match="non-commercial"):
        model.push_to_hub(REPO, license="mit")
    assert not hub.repositories
    model.push_to_hub(REPO)
    assert (card_of(hub).data.license, card_of(hub).data.license_name) == ("other", STARTER_LICENSE)


def test_what_was_meant_to_be_private_never_goes_to_a_public_repository(hub, trained_model):
    upload_model(trained_model, REPO, private=False)
    with pytest.raises(ModelError, match="exists and is public"):
        upload_model(trained_model, REPO, private=True)
    assert (hub.repositories[REPO].private, len(hub.repositories[REPO].commits)) == (False, 2)


def test_refusals_name_their_cause_and_make_no_repository(hub, folder, monkeypatch):
    with pytest.raises(ModelError, match="does not let this token write"):
        upload_model(folder, REPO, token=READ_TOKEN)
    with pytest.raises(SettingsError, match="is not a Hub id"):
        upload_model(folder, "https://huggingface.co/acme/detector")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ModelError, match="needs a Hub token"):
        upload_model(folder, REPO)
    (folder / "model.onnx").touch()
    with pytest.raises(ModelError, match="holds both"):
        upload_model(folder, REPO)
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(ModelError, match="has no preprocessor_config"):
        upload_model(folder, REPO)
    assert not hub.repositories
