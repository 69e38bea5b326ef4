"""The one training loop, for one process or many, and the loss of a step with the hardest simulated attacks mined."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from spl_uad_hf.errors import SettingsError, TrainingError
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.adapter import BRANCHES, adapter_state, set_adapter_state
from spl_uad_hf.model.branch import Branch
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.model.readout import StandardLinear
from spl_uad_hf.text import seconds_between_updates
from spl_uad_hf.training.augmentation import NO_TRACE
from spl_uad_hf.training.batches import Part, Parts, Sample
from spl_uad_hf.training.checkpoints import Progress, load_checkpoint, resume_hint, save_checkpoint
from spl_uad_hf.training.feature_cache import CachedFaces, FeatureCache
from spl_uad_hf.training.live_captures import LiveCaptures
from spl_uad_hf.training.settings import TrainingSettings
from spl_uad_hf.training.validation import Validation

STATISTICS_FACES = 192  # The readout is standardised on this many faces.
GPU_WORKERS = 4
AVERAGE = "average"

logger = logging.getLogger(__name__)


class Objective(nn.Module):
    """What Accelerate wraps, so that mining and the loss count as one pass.

    Args:
        model: The model in training.
        families: Those whose branch learns.
        cache: Of frozen features.
    """

    def __init__(self, model: SPLUADModel, families: Sequence[str], cache: FeatureCache | None) -> None:
        super().__init__()
        self.model, self.families, self.cache = model, families, cache

    def forward(self, part: Part) -> Tensor:
        """Return this part's share of the step's mean loss."""
        model, branches = self.model, self.model.branches(self.families)
        faces = CachedFaces([], model.device, self.cache)
        samples = part.real + self._hardest(part.candidates, branches, faces)
        total = torch.zeros((), device=model.device)
        for only in dict.fromkeys(sample.only for sample in samples):
            own = [sample for sample in samples if sample.only == only]
            numbers = [(sample.is_attack, sample.family, sample.type) for sample in own]
            labels, families, types = torch.tensor(numbers, device=model.device).T
            faces = faces.others([sample.face for sample in own])
            learners = {only: branches[only]} if only else branches
            traces = np.stack([NO_TRACE if sample.trace is None else sample.trace for sample in own])
            known = {"types": types, "traces": torch.from_numpy(traces).to(model.device)}
            total = total + len(own) * model(faces, labels, families, **known, branches=learners, loss_only=True).loss
        return total / part.step_size

    @torch.no_grad()
    def _hardest(
        self, candidates: list[list[Sample]], branches: Mapping[str, Branch], faces: CachedFaces
    ) -> list[Sample]:
        """Return, of each face's candidates, the one that its family's branch finds most live."""
        hardest = []
        for family, branch in branches.items():
            column = FAMILIES.index(family)
            groups = [group for group in candidates if group[0].family == column]
            choices = [0] * len(groups)
            if groups and len(groups[0]) > 1:
                own = faces.others([sample.face for group in groups for sample in group])
                log_odds = self.model(own, return_dict=True, branches={family: branch}).branch_logits[:, column]
                choices = log_odds.view(len(groups), -1).argmin(-1).tolist()
            hardest += [group[choice] for group, choice in zip(groups, choices, strict=True)]
        return hardest


class Loop:
    """Trains `objective.model`, and leaves it with the weights that validated best."""

    def __init__(
        self,
        accelerator: Accelerator,
        objective: Objective,
        parts: Parts,
        validation: Validation | LiveCaptures,
        settings: TrainingSettings,
        num_steps: int,
        output_dir: Path,
    ) -> None:
        self.accelerator, self.parts, self.validation, self.settings = accelerator, parts, validation, settings
        self.num_steps, self.output_dir = num_steps, output_dir
        self.objective, self.model = objective, objective.model
        self.branches = {
            self.model.settings.branch_of(family): self.model.branch_parameters(family)
            for family in objective.families
        }
        self.readouts = {
            self.model.settings.branch_of(family): self.model.encoder.vision_model.branch(family).readout
            for family in objective.families
        }
        self._best_result: tuple[Fusion, Metrics | None] | None = None

    def run(
        self, progress: Progress, checkpoint: Path | None, new_families: Sequence[str]
    ) -> tuple[Progress, Fusion, Metrics | None]:
        """Train from the start or from a checkpoint. `new_families` are those whose branch was never trained."""
        if self.num_steps:
            parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
            optimizer = torch.optim.AdamW(
                parameters, self.settings.learning_rate, weight_decay=self.settings.weight_decay
            )
            if checkpoint:
                progress = load_checkpoint(checkpoint, self.model, optimizer, progress.identity)
                logger.info("Resuming from %s.", checkpoint)
            elif new_families:
                self._fit_readouts(new_families)
            self._train(progress, optimizer)
            set_adapter_state(self.model.encoder, progress.best)
        return progress, *(self._best_result or self.validation.run(self.model)[:2])

    def _train(self, progress: Progress, optimizer: torch.optim.Optimizer) -> None:
        accelerator, settings = self.accelerator, self.settings
        objective, optimizer = accelerator.prepare(self.objective, optimizer)
        if accelerator.scaler and progress.scaler:
            accelerator.scaler.load_state_dict(progress.scaler)
        eval_steps = settings.eval_steps or math.ceil(self.num_steps / self.validation.num_runs)
        parts = self._load_parts(progress.step)
        with tqdm(
            desc="Training",
            total=self.num_steps,
            initial=progress.step,
            unit="step",
            disable=not accelerator.is_main_process,
            mininterval=seconds_between_updates(),
        ) as bar:
            while progress.step < self.num_steps:
                loss = self._step(objective, optimizer, parts, progress.step)
                progress.step += 1
                accelerator.log({"loss": loss}, step=progress.step)
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                bar.update()
                is_last = progress.step == self.num_steps
                if is_last or progress.step % eval_steps == 0:
                    with _averaged(optimizer):
                        self._validate(progress)
                if (is_last or progress.step % settings.save_steps == 0) and accelerator.is_main_process:
                    progress.scaler = accelerator.scaler.state_dict() if accelerator.scaler else {}
                    save_checkpoint(self.output_dir, self.model, optimizer, progress)

    def _step(
        self, objective: torch.nn.Module, optimizer: torch.optim.Optimizer, parts: Iterator[Part], step: int
    ) -> float:
        accelerator, settings = self.accelerator, self.settings
        objective.train()
        total = torch.zeros((), device=accelerator.device)
        for remaining in reversed(range(settings.gradient_accumulation_steps)):
            part = next(parts)
            # Every part of a step, in every process, samples the same descriptions.
            torch.manual_seed(hash((settings.seed, step)))
            with accelerator.no_sync(objective) if remaining else nullcontext():
                loss = objective(part)
                # The parts' losses add up to the step's, and DDP takes the mean of the processes.
                accelerator.backward(loss * accelerator.num_processes)
            total += loss.detach()

        accelerator.unscale_gradients()
        norms = [
            torch.nn.utils.clip_grad_norm_(own, settings.max_grad_norm or math.inf) for own in self.branches.values()
        ]
        loss = accelerator.reduce(total, "sum").item()
        # In float16, the scaler itself skips a step whose gradients overflow.
        if not math.isfinite(loss) or not (accelerator.scaler or all(norm.isfinite() for norm in norms)):
            raise TrainingError(
                f"The loss is not finite at step {step + 1}. Start anew with a lower --learning_rate, "
                f"or with --mixed_precision no. {resume_hint(self.output_dir)}"
            )
        rate = learning_rate(settings, step, self.num_steps)
        for group in optimizer.param_groups:
            group["lr"] = rate
        # Not `weight_decay`: a cosine does not change when all of a feature's parameters shrink alike.
        for readout in self.readouts.values():
            readout.decay(rate * settings.readout_decay)
        optimizer.step()
        optimizer.zero_grad()
        if settings.average_share:
            _update_averages(optimizer, max(1, settings.average_share * (step + 1)))
        return float(loss)

    def _validate(self, progress: Progress) -> None:
        fusion, metrics, figures = self.validation.run(self.model)
        self.accelerator.log(figures, step=progress.step)
        # The branches share no parameter, so each keeps its own best: the digital one peaks long before the other.
        worse = [name for name in self.branches if not _is_best(name, figures, progress.history)]
        if len(worse) < len(self.branches):
            kept = {key: old for key, old in progress.best.items() for name in worse if f".{BRANCHES}.{name}." in key}
            progress.best, progress.best_step = adapter_state(self.model.encoder) | kept, progress.step
            self._best_result = None if worse else (fusion, metrics)
        progress.history.append({"step": progress.step, **figures})

    def _fit_readouts(self, families: Sequence[str]) -> None:
        sampler, count = self.parts.sampler, min(STATISTICS_FACES, len(self.parts.rows))
        draws = [draw for step in range(math.ceil(count / sampler.batch_size)) for draw in sampler.batch(step)]
        if not any(isinstance(part, StandardLinear) for own in self.readouts.values() for part in own.modules()):
            return
        views = [self.parts.samples(draw._replace(with_cues=False), for_both=True)[0].face for draw in draws[:count]]
        faces = CachedFaces(views, self.model.device, self.objective.cache)
        with torch.no_grad(), self.accelerator.autocast():
            for branch in self.model.branches(families).values():
                branch.fit_readout(faces.through(branch.trunk))

    def _load_parts(self, first_step: int) -> Iterator[Part]:
        own, on_gpu = self.settings.gradient_accumulation_steps, self.accelerator.device.type == "cuda"
        first_part = self.accelerator.process_index * own
        indices = [(step, first_part + part) for step in range(first_step, self.num_steps) for part in range(own)]
        workers = self.settings.dataloader_num_workers
        workers = GPU_WORKERS * on_gpu if workers is None else workers
        return iter(DataLoader(self.parts, batch_size=None, sampler=indices, num_workers=workers))


def _is_best(branch: str, figures: dict[str, float], history: list[dict[str, float]]) -> bool:
    """Of equals, the later has learnt more from the simulated attacks, which validation does not hold."""
    name = f"auc_{branch}" if any(f"auc_{branch}" in earlier for earlier in history) else "auc"
    return all(figures.get(name, 0) >= earlier.get(name, 0) for earlier in history)


@torch.no_grad()
def _update_averages(optimizer: torch.optim.Optimizer, memory: float) -> None:
    """Each weight's average stands beside Adam's moments, so that a checkpoint holds it."""
    for parameter, state in optimizer.state.items():
        state[AVERAGE] = state.get(AVERAGE, parameter).lerp(parameter, 1 / memory)


@contextmanager
def _averaged(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Give the weights their averages for a while."""

    def swap() -> None:
        for parameter, state in optimizer.state.items():
            if AVERAGE in state:
                parameter.data, state[AVERAGE] = state[AVERAGE], parameter.data

    swap()
    yield
    swap()


def learning_rate(settings: TrainingSettings, step: int, num_steps: int) -> float:
    """Return the rate of a step, counted from 0."""
    warmup = math.ceil(settings.warmup_share * num_steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / warmup
    if settings.lr_scheduler_type == "constant":
        return settings.learning_rate
    return settings.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (num_steps - warmup))) / 2


def choose_precision(wanted: str, device: torch.device) -> str:
    """Return Accelerate's name of a mixed precision. Where bfloat16 is emulated, it is many times slower."""
    if wanted == "fp16" and device.type == "cpu":
        raise SettingsError("mixed_precision fp16 needs a GPU. Choose auto, no or bf16.")
    if wanted != "auto":
        return wanted
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        has_tensor_cores = torch.cuda.get_device_capability(device) >= (7, 0)
        return "fp16" if has_tensor_cores else "no"
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "no"
