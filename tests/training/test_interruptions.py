import errno
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

from spl_uad_hf import SPLUADModel
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import TrainingError
from spl_uad_hf.training import checkpoints
from spl_uad_hf.training.loop import Objective
from tests.tiny import random_pairs, save_tiny_clip, write_toy_manifest
from tests.training.weights import assert_same_weights

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"
RUN = {"max_steps": 6, "save_steps": 2, "eval_steps": 2}


def after_calls(monkeypatch, owner, name, count, fault):
    """Let a function work `count` times, and from then on pass its result through `fault`."""
    original, calls = getattr(owner, name), iter(range(count))

    def faulty(*args, **kwargs):
        result = original(*args, **kwargs)
        return fault(result) if next(calls, None) is None else result

    monkeypatch.setattr(owner, name, faulty)


def disk_full(_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def unfinished(quick_train, tmp_path, monkeypatch):
    """A run that a loss of NaN stopped in its fourth step."""
    with monkeypatch.context() as patch:
        after_calls(patch, Objective, "forward", 3, lambda loss: loss * torch.nan)
        with pytest.raises(TrainingError, match=r"not finite at step 4.*checkpoint-2 is intact"):
            quick_train(**RUN)
    return tmp_path / "model"


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(tiny_clip, toy_manifest, tmp_path):
    def command(name):
        options = "--max_steps 24 --save_steps 3 --batch_size 8 --mixed_precision no --resume_from_checkpoint latest"
        return [
            "train",
            f"--data={toy_manifest}",
            f"--backbone={tiny_clip}",
            f"--output_dir={tmp_path / name}",
            *options.split(),
        ]

    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(
        [sys.executable, "-m", "spl_uad_hf", *command("killed")], env=os.environ | threads
    ) as process:
        while process.poll() is None and not any((tmp_path / "killed").glob("checkpoint-*")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "killed" / "config.json").exists()
    assert main(command("killed")) == main(command("unbroken")) == 0
    assert_same_weights(tmp_path / "killed", tmp_path / "unbroken")
    assert len({(tmp_path / name / "config.json").read_text() for name in ("killed", "unbroken")}) == 1


def test_a_checkpoint_holds_the_adapter_and_the_optimiser_alone(unfinished):
    assert [path.name for path in unfinished.glob("checkpoint-*")] == ["checkpoint-2"]
    for path in (unfinished / "checkpoint-2").glob("*.safetensors"):
        tensors = load_file(path)
        assert all(
            "spl_branches" in name or name.endswith(("step", "exp_avg", "exp_avg_sq", "average")) for name in tensors
        )
        assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_a_checkpoint_does_not_judge_at_its_parents_threshold(quick_train, trained_model, tmp_path):
    quick_train(init_from=trained_model)
    checkpoint = SPLUADModel.from_pretrained(tmp_path / "model" / "checkpoint-3")
    assert checkpoint.fusion.threshold_source is None


def test_a_checkpoint_resumes_into_another_folder(unfinished, quick_train, tmp_path):
    quick_train("resumed", resume_from_checkpoint=unfinished / "checkpoint-2", **RUN)
    quick_train("unbroken", **RUN)
    assert_same_weights(tmp_path / "resumed", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("owner", "name", "count", "intact"), [(checkpoints, "save_file", 3, 2), (SPLUADModel, "save_adapter", 0, 6)]
)
def test_a_full_disk_leaves_the_last_checkpoint(quick_train, tmp_path, monkeypatch, owner, name, count, intact):
    with monkeypatch.context() as patch:
        after_calls(patch, owner, name, count, disk_full)
        with pytest.raises(TrainingError, match=f"No space.*checkpoint-{intact} is intact"):
            quick_train(**RUN)
    assert {path.name for path in (tmp_path / "model").iterdir()} <= {".lock", ".gitignore", f"checkpoint-{intact}"}
    resumed, unbroken = quick_train(resume_from_checkpoint="latest", **RUN), quick_train("unbroken", **RUN)
    assert resumed.fusion == unbroken.fusion
    assert_same_weights(tmp_path / "model", tmp_path / "unbroken")


def test_an_unfinished_run_is_neither_overwritten_nor_resumed_as_another(unfinished, quick_train, tmp_path):
    with pytest.raises(TrainingError, match="--resume_from_checkpoint latest"):
        quick_train(**RUN)
    with pytest.raises(TrainingError, match="seed 0, not 1"):
        quick_train(resume_from_checkpoint="latest", seed=1, **RUN)
    with pytest.raises(TrainingError, match="other data"):
        quick_train(data=write_toy_manifest(tmp_path / "data", seed=1), resume_from_checkpoint="latest", **RUN)
    with pytest.raises(TrainingError, match="other weights"):
        quick_train(backbone=save_tiny_clip(tmp_path / "clip", seed=1), resume_from_checkpoint="latest", **RUN)
    with pytest.raises(TrainingError, match="not a checkpoint"):
        quick_train("new", resume_from_checkpoint=tmp_path / "mistyped", **RUN)


@pytest.mark.parametrize("resume", [None, "latest"])
def test_a_finished_model_is_never_overwritten(quick_train, trained_model, resume):
    with pytest.raises(TrainingError, match="never overwritten"):
        quick_train(trained_model, resume_from_checkpoint=resume)


def test_a_users_own_file_is_never_overwritten(quick_train, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(TrainingError, match=r"README\.md"):
        quick_train(tmp_path)


def test_nor_is_one_that_was_added_to_an_unfinished_run(unfinished, quick_train):
    for name in ("training.json", "README.md", ".gitignore", "checkpoint-2/notes.txt", ".partial-notes/a.txt"):
        (unfinished / name).parent.mkdir(exist_ok=True)
        (unfinished / name).write_text("mine")
    with pytest.raises(TrainingError, match=r"training\.json\. Move it away.*checkpoint-2 is intact"):
        quick_train(resume_from_checkpoint="latest", **RUN)
    (unfinished / "training.json").rename(unfinished / "mine.json")
    quick_train(resume_from_checkpoint="latest", **RUN)
    assert [path.name for path in (unfinished / "checkpoint-2").iterdir()] == ["notes.txt"]
    assert {(unfinished / name).read_text() for name in ("mine.json", "README.md", ".partial-notes/a.txt")} == {"mine"}
    assert (unfinished / ".gitignore").read_text().splitlines()[:2] == ["mine", "checkpoint-*/"]
    assert "pipeline_tag" in (unfinished / "README.new.md").read_text(encoding="utf-8")


def test_nor_one_that_appears_during_the_run(quick_train, tmp_path, monkeypatch):
    mine = tmp_path / "model/training.json"
    after_calls(monkeypatch, Objective, "forward", 0, lambda loss: (mine.write_text("mine"), loss)[1])
    with pytest.raises(TrainingError, match=r"training\.json\. Move it away"):
        quick_train()
    assert mine.read_text() == "mine"


def test_a_run_that_is_stopped_while_its_model_is_moved_in_goes_on(quick_train, tmp_path, monkeypatch):
    def move_some(source, target):
        for name in ("adapter", "model.safetensors"):
            (source / name).rename(target / name)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "move_content", move_some)
        quick_train()
    model = quick_train(resume_from_checkpoint="latest")
    assert SPLUADModel.from_pretrained(tmp_path / "model").fusion == model.fusion
    assert not list((tmp_path / "model").glob(".partial*"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",24,24,96,96", ",,,,", "boxes"),
        ("person-train-1,", "person-train-0,", "subjects"),
        (",subject,", ",video,", "subjects"),
    ],
)
def test_a_run_is_not_resumed_with_other_faces_or_people(unfinished, quick_train, tmp_path, old, new, message):
    manifest = write_toy_manifest(tmp_path / "data")
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(TrainingError, match=f"other {message}"):
        quick_train(data=manifest, resume_from_checkpoint="latest", **RUN)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_a_resumed_run_does_not_map_the_checkpoint_that_it_will_remove(unfinished, quick_train, monkeypatch):
    maps = []
    after_calls(
        monkeypatch, Objective, "forward", 0, lambda loss: (maps.append(Path("/proc/self/maps").read_text()), loss)[1]
    )
    quick_train(resume_from_checkpoint="latest", **RUN)
    assert str(unfinished / "checkpoint-2") not in maps[0]


def test_a_second_run_in_the_same_folder_is_refused(quick_train, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(TrainingError, match="Another run"):
        quick_train(tmp_path)


RECORD_EACH_PROCESS = """
import os, runpy, sys
import spl_uad_hf, torch
from safetensors.torch import save_file
from spl_uad_hf.model.adapter import adapter_state

def train(data, output_dir, *rest, original=spl_uad_hf.train):
    model = original(data, output_dir, *rest)
    save_file(adapter_state(model.encoder), f"{output_dir}-rank-{os.environ['RANK']}.safetensors")
    backend = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
    assert backend.options._timeout.total_seconds() > 3600, "a process may wait for hours while faces are found"
    return model

spl_uad_hf.train = train
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_two_processes_end_with_identical_weights(quick_train, tiny_clip, toy_manifest, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (tmp_path / "record.py").write_text(RECORD_EACH_PROCESS)
    launch = "-m accelerate.commands.launch --multi_gpu --num_processes 2 "
    launch += f"--main_process_ip 127.0.0.1 --main_process_port {port}"
    # With four parts, some hold no sample of one branch.
    options = "--max_steps 3 --batch_size 4 --gradient_accumulation_steps 2 "
    options += "--learning_rate 0.01 --eval_steps 30 --mixed_precision no --physical {} --digital {}"
    places = [f"--data={toy_manifest}", f"--backbone={tiny_clip}", f"--output_dir={tmp_path / 'two'}"]
    subprocess.run(
        [sys.executable, *launch.split(), tmp_path / "record.py", EXAMPLE, *places, *options.split()],
        env=os.environ | {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        check=True,
        timeout=300,
    )
    assert json.loads((tmp_path / "two" / "training.json").read_text())["num_processes"] == 2
    torch.testing.assert_close(
        *(load_file(tmp_path / f"two-rank-{rank}.safetensors") for rank in (0, 1)), atol=0, rtol=0
    )
    two, one = SPLUADModel.from_pretrained(tmp_path / "two"), quick_train("one", batch_size=4)
    torch.testing.assert_close(
        two(random_pairs(4)).branch_logits, one(random_pairs(4)).branch_logits, atol=0.02, rtol=0
    )
