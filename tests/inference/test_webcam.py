import runpy
from pathlib import Path

import numpy as np
import pytest

from spl_uad_hf.media.videos import read_frames
from tests.inference.colour_model import BLANK, FACE, RED_FACE, TintRuntime
from tests.inference.test_gate import write_clip

EXAMPLE = Path(__file__).parents[2] / "examples" / "webcam.py"


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.setattr("spl_uad_hf.inference.detector.open_runtime", lambda *_, **__: TintRuntime())
    monkeypatch.chdir(tmp_path)
    write_clip("clip.mp4", (FACE, 2), (RED_FACE, 1), (BLANK, 1))
    return runpy.run_path(EXAMPLE)


def test_each_frame_of_a_file_gets_its_own_verdict_drawn(example, capsys):
    example["main"](["clip.mp4", "--output", "drawn.mp4"])
    assert capsys.readouterr().out == "Frames: 2 live, 1 attack, 1 no_face\n"
    banners = [frame[6, -6, ::-1] for frame in read_frames("drawn.mp4", 9)]
    live, attack = example["COLOURS"].values()
    np.testing.assert_allclose(banners, [live, live, attack, example["GREY"]], atol=15)


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("missing.mp4", "a.mp4", "Cannot open"),
        ("clip.mp4", "clip.mp4", "exists"),
        ("clip.mp4", "b/a.mp4", "Cannot write"),
    ],
)
def test_a_mistake_gets_a_message(example, source, output, message):
    with pytest.raises(SystemExit, match=message):
        example["main"]([source, "--output", output])
