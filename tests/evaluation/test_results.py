import pytest

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.evaluation.results import write_results
from tests.evaluation.made_up import evaluation_metrics, made_up_scores

FILES = ["scores.csv", "metrics.json", "report.html"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def scores():
    return made_up_scores().iloc[::20]


def test_a_second_run_replaces_every_file_and_nothing_else(tmp_path, scores):
    (tmp_path / "notes.txt").write_text("mine")
    write_results(tmp_path, scores, evaluation_metrics(scores), "first")
    first = contents(tmp_path)
    write_results(tmp_path, scores[1:], evaluation_metrics(scores[1:]), "second")
    second = contents(tmp_path)
    assert set(second) == {*FILES, "notes.txt", ".gitignore", ".digests.json"}
    assert {name for name in second if second[name] == first[name]} == {"notes.txt", ".gitignore"}
    assert set(second[".gitignore"].decode().split()) >= set(FILES)


def test_a_failed_run_leaves_the_earlier_one_whole(tmp_path, scores):
    write_results(tmp_path, scores, evaluation_metrics(scores), "first")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="JSON"):
        write_results(tmp_path, scores[1:], {"auc": float("nan")}, "second")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", FILES)
def test_a_users_own_file_is_not_replaced(tmp_path, scores, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(SettingsError, match=name):
        write_results(tmp_path, scores, evaluation_metrics(scores), "page")
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize("name", FILES)
def test_an_edited_file_beside_an_earlier_evaluation_is_not_replaced(tmp_path, scores, name):
    write_results(tmp_path, scores, evaluation_metrics(scores), "first")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b"mine")
    before = contents(tmp_path)
    with pytest.raises(SettingsError, match=name):
        write_results(tmp_path, scores, evaluation_metrics(scores), "second")
    assert contents(tmp_path) == before
    (tmp_path / name).unlink()
    write_results(tmp_path, scores, evaluation_metrics(scores), "second")
    assert (tmp_path / "report.html").read_text() == "second"
