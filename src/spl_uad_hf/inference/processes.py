"""Join the processes that `accelerate launch` or `torchrun` started."""

import os
from datetime import timedelta

import torch
from accelerate import PartialState

from spl_uad_hf.errors import SettingsError

# The others wait while the first finds the faces of a large dataset. NCCL would give up after ten minutes.
TIME_OUT = timedelta(hours=24)


def runs_on_cpu() -> bool:
    """Accelerate must be told so: it would otherwise run launched CPU processes as unconnected copies."""
    return not torch.cuda.is_available() or os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")


def start_processes() -> PartialState:
    state = PartialState(cpu=runs_on_cpu(), timeout=TIME_OUT)
    if state.num_processes != (launched := int(os.environ.get("WORLD_SIZE", "1"))):
        raise SettingsError(
            f"{launched} processes were launched, but {state.num_processes} joined. Use accelerate launch."
        )
    return state
