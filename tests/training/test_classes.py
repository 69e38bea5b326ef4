from datasets import Dataset

from spl_uad_hf import SPLUADModel
from spl_uad_hf.labels import LABELS
from spl_uad_hf.model.descriptions import load_descriptions
from spl_uad_hf.training.classes import with_classes_from
from tests.tiny import write_toy_manifest

BUILT_IN = load_descriptions()


def new_classes(*groups):
    rows = [
        {"label": LABELS.index(label), "attack_type": name, "path": path}
        for label, name, path, count in groups
        for _ in range(count)
    ]
    extended = with_classes_from(Dataset.from_list(rows), BUILT_IN)
    assert all(extended[family].items() >= BUILT_IN[family].items() for family in BUILT_IN)
    return {family: sorted(extended[family].keys() - BUILT_IN[family].keys()) for family in BUILT_IN}


def test_a_common_type_with_no_description_becomes_a_class_of_its_family():
    assert new_classes(
        ("digital", "composite", "a.png", 20),
        ("physical", "silicone", "a.png", 20),
        ("physical", "print", "a.png", 20),
        ("digital", "rare", "a.png", 19),
        ("digital", None, "a.png", 20),
        ("digital", "live", "a.png", 20),
        ("digital", "simulated_mine", "a.png", 20),
        ("digital", "alice", "Alice/a.png", 20),
        ("attack", "no family", "a.png", 20),
        ("live", "indoors", "a.png", 20),
    ) == {"physical": ["silicone"], "digital": ["composite"]}


def test_only_the_commonest_types_do():
    groups = [("digital", f"gan {number:02}", "a.png", 20 + number) for number in range(12)]
    assert new_classes(*groups)["digital"] == [f"gan {number:02}" for number in range(4, 12)]


def test_a_type_of_any_name_is_trained_and_saved(quick_train, tmp_path):
    name, manifest = "換臉" * 40, write_toy_manifest(tmp_path / "data", {"train": 80, "validation": 8})
    manifest.write_text(manifest.read_text().replace("face_swap", name), encoding="utf-8")
    quick_train(data=manifest)
    assert name in SPLUADModel.from_pretrained(tmp_path / "model").branch("digital").types
