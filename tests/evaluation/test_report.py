from html.parser import HTMLParser

import numpy as np
import pytest

from spl_uad_hf.evaluation.plots import draw_plots
from spl_uad_hf.evaluation.report import render_report
from tests.evaluation.made_up import evaluation_metrics, made_up_scores, with_refusals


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
        return [np.zeros((32, 32, 3), dtype=np.uint8)]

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


def test_refusals_are_shown_apart_and_are_no_mistakes():
    scores = with_refusals(made_up_scores())
    refused, asked = scores["reason"] != "", []
    page = page_of(scores, read_face=lambda index: asked.append(index) or [np.zeros((8, 8, 3), np.uint8)])
    assert "31 live and 36 attack presentations were refused" in page.text
    assert "too_dark22 (5.1%)26 (5.1%)" in page.text
    assert page.text.index("APCER, worst type") < page.text.index("APCER, pooled")
    assert len(asked) == 20 and not refused[asked].any()
    with_them, without = (draw_plots(rows, evaluation_metrics(rows)) for rows in (scores, scores[~refused]))
    assert with_them[:2] == without[:2] and with_them[2] != without[2]


def test_a_page_can_hold_nothing_but_refusals():
    page = page_of(made_up_scores().iloc[::100].assign(reason="none_found", physical_log_odds=np.nan))
    assert "5 live and 5 attack presentations were refused" in page.text


@pytest.mark.parametrize(
    ("columns", "sentence"),
    [
        ({"subject": ""}, "take each frame or picture as independent"),
        ({"subject": "", "video": "a"}, "take each video as independent"),
        ({"subject": "ada"}, "few people give a wide interval"),
    ],
)
def test_the_page_says_what_the_intervals_take_as_independent(columns, sentence):
    text = page_of(made_up_scores().head(30).assign(**columns)).text
    assert sentence in text
    assert ("few people" in text) != ("independent" in text)


def test_groups_get_a_section_with_the_worst_first():
    scores = made_up_scores().iloc[::3]
    scores = scores.assign(**{"<b>light": scores["source"].map({"kiosk": "day", "selfies": "<script>", "studio": ""})})
    page = Page(render_report(scores, evaluation_metrics(scores, group_by="<b>light"), title="Made up"))
    section = page.text[page.text.index("By <b>light") : page.text.index("Scores and trade-offs")]
    assert "The worst BPCER (<script>," in section and "The worst APCER (<script>," in section
    assert section.rindex("<script>") < section.rindex("day") < section.index("under unknown")
    assert not page.tags & {"script", "b"}
