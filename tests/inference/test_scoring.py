import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from spl_uad_hf.data.loading import load_split
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.inference.scoring import score_rows
from tests.data.made_up import write_text, write_video
from tests.inference.colour_model import GREEN, LIVE, RED, ColourRuntime, coloured, write_colours


@pytest.fixture
def load(tmp_path, everything_is_a_face):
    return lambda data: load_split(data, "all", DataOptions(cropped=True, num_frames=3, cache_dir=tmp_path / "cache"))


def signs(results):
    return [
        None if isinstance(each, str) else [(frame.logits > 0).astype(int).tolist() for frame in each.frames]
        for each in results
    ]


@pytest.mark.parametrize("batch_size", [1, 2, 16])
def test_rows_keep_their_order_frames_and_failures_at_any_batch_size(tmp_path, load, batch_size):
    manifest = write_colours(tmp_path, [(LIVE, "live"), (RED, "print"), (None, "live"), (LIVE, "live")])
    write_video(tmp_path / "clip.avi", [coloured(colour) for colour in (RED, GREEN, LIVE)])
    write_text(manifest, manifest.read_text() + "clip.avi,attack")
    results = score_rows(ColourRuntime(), load(manifest), batch_size=batch_size)
    assert signs(results) == [[[[0, 0]]], [[[1, 0]]], None, [[[0, 0]]], [[[1, 0]], [[0, 1]], [[0, 0]]]]


def test_a_video_that_breaks_halfway_is_a_failure(tmp_path, load):
    write_video(tmp_path / "clip.avi", [coloured(LIVE)] * 3)
    dataset = load(write_text(tmp_path / "manifest.csv", "path,label", "clip.avi,live"))
    (tmp_path / "clip.avi").write_bytes((tmp_path / "clip.avi").read_bytes()[:-300])
    [reason] = score_rows(ColourRuntime(), dataset, batch_size=1)
    assert "truncated" in reason


def test_a_models_error_is_not_taken_for_a_bad_file(tmp_path, load):
    class Failing(ColourRuntime):
        def branch_logits(self, pixel_values):
            raise MemoryError

    with pytest.raises(MemoryError):
        score_rows(Failing(), load(write_colours(tmp_path, [(LIVE, "live")] * 4)), batch_size=1)


def test_memory_does_not_grow_with_the_pictures(tmp_path, load):
    runtime, one = ColourRuntime(), load(write_colours(tmp_path, [(LIVE, "live")]))
    runtime.crop = type(runtime.crop)(image_size=224)
    peaks = []
    for count in (50, 500):
        dataset = one.select(np.zeros(count, dtype=int))
        tracemalloc.start()
        score_rows(runtime, dataset)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_scoring_does_not_import_torch():
    code = "import sys, spl_uad_hf.inference.scoring as s; sys.exit(not s.is_main_process() or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
