import json
import re

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from spl_uad_hf import compute_metrics
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.card import current_card, published_card, render_card, write_card
from spl_uad_hf.hub.folder import FINDER_FILE, STARTER_LICENSE
from tests.serving.faces import toy_faces


def settings(branches=("physical", "digital"), threshold_source="EER on validation", **others):
    descriptions = {
        "physical": dict.fromkeys(["live", "print", "resin_mask", "simulated_screen"]),
        "digital": dict.fromkeys(["live", "face_swap", "simulated_blend"]),
    }
    fusion = Fusion(branches=branches, threshold_source=threshold_source).to_dict()
    return {"descriptions": descriptions, "fusion": fusion, "backbone_name": None, "license": None} | others


def record(source="lab", kind="print", **others):
    metrics = compute_metrics(
        ["live", "live", "physical", "physical"] * 2,
        [0.1, 0.2, 0.9, 0.3, 0.1, 0.6, 0.8, 0.7],
        threshold=0.5,
        attack_types=["", "", kind, kind] * 2,
        sources=[source] * 4 + ["street"] * 4,
    )
    counts = {"labels": {"live": 1200, "physical": 7}, "attack_types": {kind: 4}, "sources": {source: 1207}}
    return {
        "recipe": "small",
        "steps": 30,
        "data": {"train": counts},
        "trained_types": [kind, "simulated_blend", "simulated_screen"],
        "calibration": {"metrics": metrics},
        "results": [{"dataset": source, "split": "test", "metrics": metrics}],
    } | others


def test_metadata_names_the_task_the_backbones_and_the_results():
    data = ModelCard(render_card(settings(backbone_name="a/image@123+b/text@456"), record())).data
    assert (data.pipeline_tag, data.base_model, data.license) == (
        "image-classification",
        ["a/image", "b/text"],
        "unknown",
    )
    results = {
        (each.dataset_name, each.dataset_split, each.metric_type): each.metric_value for each in data.eval_results
    }
    assert (
        results["lab", "test", "apcer"] == results["The data that the threshold was fitted on", None, "bpcer"] == 0.25
    )


def test_results_stand_by_source_with_counts_intervals_and_their_threshold():
    card = render_card(settings(), record())
    assert "That threshold is the EER on validation." in card
    assert "### lab, split test" in card
    assert "| lab | print | 1 of 2 | 50.0% (" in card
    assert "| street | 2 | 2 | 0.0% (0.0% to " in card
    assert "fitted on this very data" in card
    assert "live (1,200), physical (7)" in card


def test_the_worst_types_apcer_leads_and_the_pooled_one_is_called_so():
    types = ["", *["print"] * 99, "mask"]
    metrics = compute_metrics(["live", *["physical"] * 100], [0, *[1] * 99, 0], threshold=0.5, attack_types=types)
    card = ModelCard(render_card(settings(), {"calibration": {"metrics": metrics}}))
    header, _, row = (line.split(" | ") for line in card.text[card.text.index("| Source |") :].splitlines()[:3])
    cells = {name: cell.split()[0] for name, cell in zip(header, row, strict=True) if "APCER" in name}
    assert list(cells.items())[:2] == [("APCER, worst type", "100.0%"), ("APCER, pooled", "1.0%")]
    indexed = [(each.metric_name, each.metric_value) for each in card.data.eval_results]
    assert indexed[0] == ("APCER, worst attack type", 1)
    assert ("APCER, pooled", 0.01) in indexed


def test_refusals_and_the_bpcer_at_the_worst_types_apcer_are_given_where_the_record_has_them():
    labels, scores = ["live", "live", "live", "live", "attack"], [0, 0, 0, 1, 0.9]
    metrics = compute_metrics(labels, scores, threshold=0.5, reasons=["", "", "", "too_dark", ""])
    card = render_card(settings(), {"calibration": {"metrics": metrics}})
    assert "| 1.0% | 25.0% |" in card
    assert "| too_dark | 1 | 0 |" in card
    del metrics["refusals"], metrics["bpcer_at_apcer_max"]
    assert "Refused as" not in render_card(settings(), {"calibration": {"metrics": metrics}})


@pytest.mark.parametrize(
    ("groups", "phrase"),
    [
        ({}, "pictures that had no `subject` as independent"),
        ({"videos": list("abcd")}, "videos that had no `subject` as independent"),
        ({"subjects": list("abab")}, "each person as one trial"),
    ],
)
def test_it_says_what_the_intervals_take_as_independent(groups, phrase):
    metrics = compute_metrics(["live", "live", "attack", "attack"], [0, 0, 1, 1], threshold=0.5, **groups)
    assert phrase in render_card(settings(), {"calibration": {"metrics": metrics}})


def test_it_states_the_models_own_quality_limits():
    assert "| Least side of the face, in pixels | 77 |" in render_card(settings(quality={"min_size": 77.0}), {})


def test_our_own_card_is_replaced_also_after_a_push_or_with_other_white_space(tmp_path):
    pulled = published_card(render_card(settings(), record()), "acme/detector", None)
    (tmp_path / "README.md").write_text(pulled.replace("\n", " \n"), encoding="utf-8-sig", newline="\r\n")
    write_card(tmp_path, settings(), {})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"README.md": render_card(settings(), {})}


@pytest.mark.parametrize(
    "content",
    [
        "My notes, café".encode("cp1252"),
        (render_card(settings(), record()) + "Ask first.").encode(),
        render_card(settings(), record()).replace("unknown", "mit").encode(),
        render_card(settings(), record()).rpartition("<!--")[0].encode(),
    ],
    ids=["own", "added to", "edited", "of a release with no stamp"],
)
def test_anybody_elses_words_are_kept_and_the_new_card_goes_beside_them(tmp_path, content):
    (tmp_path / "README.md").write_bytes(content)
    for steps in (1, 2):
        write_card(tmp_path, settings(), record(steps=steps))
    assert (tmp_path / "README.md").read_bytes() == content
    assert current_card(tmp_path) == tmp_path / "README.new.md"
    assert current_card(tmp_path).read_text() == render_card(settings(), record(steps=2))

    (tmp_path / "README.new.md").write_bytes(content)
    write_card(tmp_path, settings(), {})
    assert (tmp_path / "README.new.md").read_bytes() == content
    assert current_card(tmp_path).read_text() == render_card(settings(), {})


def test_an_edited_card_of_the_same_model_stays_its_card(tmp_path):
    (tmp_path / "README.md").write_text(edited := render_card(settings(), record()) + "Ask first.")
    write_card(tmp_path, settings(), record())
    assert current_card(tmp_path).read_text() == edited


def test_it_says_what_the_model_never_learnt():
    card = render_card(settings(), record())
    assert "| Physical | Trained on physical attacks from its data and on simulated attacks. |" in card
    assert "| Digital | **Trained on simulated attacks alone.**" in card
    assert "**never saw**: resin_mask." in card
    assert "**never saw**: face_swap." in card
    assert "3 training attacks had no type" in card
    assert "| Digital | **Switched off**" in render_card(settings(branches=("physical",)), record())
    assert "alone are on record" in render_card(settings(), record(settings={"init_from": "starter"}))


@pytest.mark.parametrize(
    ("threshold_source", "stored", "warning"),
    [
        (None, {}, "has no threshold yet"),
        ("EER on validation", {"changed_since_calibration": True}, "changed since the threshold was fitted"),
    ],
)
def test_a_card_with_no_figures_says_why_and_keeps_the_limits(threshold_source, stored, warning):
    card = render_card(settings(threshold_source=threshold_source), stored)
    assert ModelCard(card).data.eval_results is None
    for phrase in (warning, "injected camera feed", "matcher's box", "differ between groups of people"):
        assert phrase in card


def test_the_starters_terms_and_notes():
    card = render_card(settings(license=STARTER_LICENSE), record(notes={"Robustness": "| a |\n|---|\n| 1 |"}))
    assert (ModelCard(card).data.license, ModelCard(card).data.license_name) == ("other", STARTER_LICENSE)
    assert "non-commercial research and evaluation only" in card
    assert "## Robustness\n\n| a |\n|---|\n| 1 |\n" in card
    assert "non-commercial" not in render_card(settings(), record())


def test_an_exports_card_offers_no_pipeline():
    card = render_card(settings(), record(export={"precision": "int8"}))
    assert "ONNX export, in int8" in card
    assert "from transformers" not in card
    for phrase in (FINDER_FILE, "opencv/face_detection_yunet", "MIT licence"):
        assert phrase in card


def test_users_names_stay_text():
    name = "<img src=x> | **b** _i_ [l](u) `c` {{ 1 }}\n---\nlicense: mit"
    card = ModelCard(render_card(settings(), record(source=name, kind=name)))
    assert card.data.license == "unknown"
    html = MarkdownIt().enable("table").render(card.text)
    assert "<td>&lt;img src=x&gt; | **b** _i_ [l](u) `c` {{ 1 }} --- license: mit</td>" in html
    assert not [tag for tag in ("<img", "<em>", "<strong>b", 'href="u"', "<code>c<", "<hr") if tag in html]


def test_training_writes_the_card(trained_model, toy_manifest):
    card = ModelCard.load(trained_model / "README.md")
    metrics = json.loads((trained_model / "training.json").read_bytes())["calibration"]["metrics"]
    assert {each.metric_type: each.metric_value for each in card.data.eval_results}["auc"] == round(metrics["auc"], 6)
    assert str(toy_manifest.parent) not in card.content


@pytest.mark.parametrize("subfolder", ["", "adapter"])
def test_the_cards_examples_run(trained_model, tmp_path, monkeypatch, capsys, subfolder):
    folder = trained_model / subfolder
    card = published_card((folder / "README.md").read_text(), str(folder), None)
    monkeypatch.chdir(tmp_path)
    toy_faces("physical").save("selfie.jpg")
    exec("".join(re.findall(r"```python\n(.*?)```", card, re.DOTALL)), {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["attack", "attack"]
