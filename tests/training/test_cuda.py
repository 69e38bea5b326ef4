import numpy as np
import pytest
import torch

from spl_uad_hf import Detector
from spl_uad_hf.errors import TrainingError
from spl_uad_hf.training.loop import Objective
from tests.tiny import TOY_LABELS, random_pairs, toy_picture
from tests.training.test_interruptions import RUN, after_calls
from tests.training.test_learning import accuracy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-3), ("bfloat16", 0.05), ("float16", 0.02)])
def test_cuda_gives_the_cpus_scores(trained_model, dtype, tolerance):
    pictures = [toy_picture(label, np.random.default_rng(0)) for label in TOY_LABELS]
    cpu, cuda = (
        [
            row.attack_score
            for row in Detector.from_pretrained(trained_model, **options).predict(pictures, cropped=True)
        ]
        for options in ({"device": "cpu"}, {"device": "cuda", "dtype": dtype})
    )
    assert cuda == pytest.approx(cpu, abs=tolerance)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_training_on_cuda_learns(quick_train, tmp_path, precision):
    assert quick_train(max_steps=40, mixed_precision=precision).device.type == "cuda"
    assert accuracy(tmp_path / "model") >= 0.9


@pytest.mark.parametrize("precision", ["no", "fp16"])
def test_resuming_on_cuda(quick_train, monkeypatch, precision):
    run = RUN | {"mixed_precision": precision}
    with monkeypatch.context() as patch:
        after_calls(patch, Objective, "forward", 3, lambda loss: loss * torch.nan)
        with pytest.raises(TrainingError):
            quick_train(**run)
    resumed, unbroken = quick_train(resume_from_checkpoint="latest", **run), quick_train("unbroken", **run)
    pixels = random_pairs(4).cuda()
    # CUDA sums gradients in no fixed order.
    torch.testing.assert_close(resumed(pixels).branch_logits, unbroken(pixels).branch_logits, atol=0.05, rtol=0)
