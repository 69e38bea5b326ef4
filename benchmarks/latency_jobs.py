"""What `latency.py` times within a process. Each side has its own, which imports that side's code on `start`."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import speed_jobs
from PIL import Image

Jobs = dict[str, Callable[[], object]]

FRAME, PHOTO, NETWORKS = "frame", "photo", "networks"
_jobs: Jobs = {}


def start(source: Path, build: Callable[..., Jobs], *arguments: Any) -> list[str]:
    sys.path.insert(0, str(source))
    import spl_uad_hf

    if not Path(spl_uad_hf.__file__).is_relative_to(source):
        raise ImportError(f"{source} does not hold the package.")
    _jobs.update(build(*arguments))
    return list(_jobs)


def run(name: str) -> tuple[float, object]:
    begin = time.perf_counter()
    result = _jobs[name]()
    return time.perf_counter() - begin, result


def requests(model: Path | str, frame: Path, photo: Path | None = None) -> Jobs:
    """`predict` on a frame in memory, and on a photo's file."""
    from spl_uad_hf import Detector

    detector, inputs = Detector.from_pretrained(model), {FRAME: np.asarray(Image.open(frame)), PHOTO: photo}
    return {name: partial(_predict, detector, source) for name, source in inputs.items() if source is not None}


def requests_and_steps(*arguments: Any) -> Jobs:
    jobs: dict[str, Any] = requests(*arguments)
    runtime = jobs[FRAME].args[0].runtime
    pixels = np.zeros((1, *runtime.crop.input_shape), np.float32)
    steps = {f"{name} steps": partial(_steps, *job.args) for name, job in jobs.items()}
    return jobs | steps | {NETWORKS: partial(runtime.branch_logits, pixels)}


def _predict(detector: Any, source: object) -> dict[str, Any]:
    """An input that never reached the model would flatter its time."""
    if len((prediction := detector.predict(source)).faces) != 1:
        raise ValueError(f"One face should have been judged: {prediction}")
    return prediction.to_dict()


def _steps(detector: Any, source: object) -> dict[str, float]:
    """Return the seconds that one `predict` spends in each step."""
    from spl_uad_hf.inference import scoring
    from spl_uad_hf.media import gate

    seconds: Counter[str] = Counter()
    steps = {
        "Finding the face": (detector.finder, "detect"),
        "Measuring its quality": (gate, "measure_quality"),
        "Cropping": (scoring, "crop_face"),
        "The model": (detector.runtime, "branch_logits"),
    }

    def timed(step: str, function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            begin = time.perf_counter()
            result = function(*arguments, **options)
            seconds[step] += time.perf_counter() - begin
            return result

        return call

    with ExitStack() as stack:
        for step, (owner, name) in steps.items():
            stack.enter_context(patch.object(owner, name, timed(step, getattr(owner, name))))
        timed("All", detector.predict)(source)
    rest = seconds["All"] - sum(seconds[step] for step in steps)
    return {"Decoding, and the rest": rest, **{step: seconds[step] for step in (*steps, "All")}}


def peer(clone: Path, frame: Path) -> Jobs:
    """Silent-Face's two networks in torch, with its own crops, behind our finder. Its weights are loaded once."""
    import torch

    from spl_uad_hf.media.faces import FaceFinder

    sys.path.insert(0, str(clone))
    from src.generate_patches import CropImage
    from src.model_lib import MiniFASNet
    from src.utility import get_kernel, parse_model_name

    networks, finder, picture = [], FaceFinder(), np.asarray(Image.open(frame))
    for path in sorted((clone / "resources" / "anti_spoof_models").glob("*.pth")):
        height, width, kind, scale = parse_model_name(path.name)
        network = getattr(MiniFASNet, kind)(conv6_kernel=get_kernel(height, width)).eval()
        state = torch.load(path, "cpu", weights_only=True)
        network.load_state_dict({name.removeprefix("module."): tensor for name, tensor in state.items()})
        networks.append((network, (scale, width, height)))
    if len(networks) != 2:
        raise FileNotFoundError(f"{clone} should hold two networks in resources/anti_spoof_models.")

    def crops() -> list[torch.Tensor]:
        box = finder.find(picture)[0]
        patches = (CropImage().crop(picture, box, *shape)[..., ::-1].copy() for _, shape in networks)
        return [torch.from_numpy(each).permute(2, 0, 1)[None].float() for each in patches]

    @torch.inference_mode()
    def judge(inputs: list[torch.Tensor]) -> list[float]:
        return sum(network(each).softmax(-1) for (network, _), each in zip(networks, inputs, strict=True)).tolist()

    ready = crops()
    return {FRAME: lambda: judge(crops()), NETWORKS: lambda: judge(ready)}


def peaks() -> Jobs:
    return {dtype: partial(speed_jobs.matrix_multiply(dtype), None) for dtype in ("float32", "int8")}


def count_operations(model: Path | str) -> int:
    """Count a face's multiplications and additions in matrix products."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    from spl_uad_hf.inference.runtimes import open_runtime

    runtime = open_runtime(model, device="cpu")
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        runtime.branch_logits(np.zeros((1, *runtime.crop.input_shape), np.float32))
    return counter.get_total_flops()
