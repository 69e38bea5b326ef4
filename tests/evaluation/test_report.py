from html.parser import HTMLParser

import numpy as np
import pytest

from spl_uad_hf.evaluation.report import render_report
from tests.evaluation.made_up import evaluation_metrics, made_up_scores


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.pieces = set(), [], []
        self.feed(html)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.pieces.append(data)


def page_of(scores, unreadable=(), **options):
    return Page(render_report(scores, evaluation_metrics(scores, unreadable), **{"title": "Made up"} | options))


def test_the_page_leads_with_the_attack_that_gets_through_and_needs_no_other_file():
    scores = made_up_scores()
    page = page_of(scores)
    missed = ((scores["attack_type"] == "composite") & (scores["attack_score"] <= 0.5)).sum()
    assert f"most is composite from selfies: {missed / 200:.1%} passed as live ({missed} of 200)" in page.text
    places = [page.text.index(row) for row in ("composite selfies", "replay kiosk", "print kiosk")]
    assert places == sorted(places)
    assert scores["path"][scores["attack_score"][scores["label"] != "live"].idxmin()] in page.text
    assert [address[:15] for address in page.addresses] == ["data:image/png;"] * 4
    assert "kiosk-1" not in page.text


def test_users_text_stays_text():
    name = r"<script>alert(1)</script> $\frac{$ {{ 7 * 7 }} 写真"
    scores = made_up_scores().iloc[::10].replace({"composite": name, "kiosk": name}).assign(path=name)
    page = page_of(scores, [{"path": name, "error": name}], title=name, notes=[name])
    assert "script" not in page.tags
    assert f"most is {name} from" in page.text


def test_faces_are_those_of_the_worst_mistakes_and_local_folders_are_hidden():
    scores = made_up_scores().iloc[::10]
    scores, asked = scores.assign(path="/home/ada/" + scores["path"]), []

    def read_face(index):
        asked.append(index)
        return np.zeros((32, 32, 3), dtype=np.uint8)

    page = page_of(scores, read_face=read_face)
    wrong = scores.index[(scores["attack_score"] > 0.5) == (scores["label"] == "live")]
    assert asked and set(asked) <= set(wrong)
    assert sum(address.startswith("data:image/jpeg") for address in page.addresses) == len(asked)
    assert "/home/ada" not in page.text


@pytest.mark.parametrize(("label", "finding"), [("live", "holds no attack"), ("physical", "could still be 97.5%")])
def test_one_picture_and_one_branch_still_give_a_page(label, finding):
    scores = made_up_scores().query("label == @label").head(1).assign(digital_log_odds=np.nan)
    page = page_of(scores)
    assert finding in page.text
    assert len(page.addresses) == 1
