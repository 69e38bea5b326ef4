"""`SPLUADModel`: a frozen dual encoder, the adapter, and the fusion of its two branches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from peft import inject_adapter_in_model
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.utils import ModelOutput

from spl_uad_hf.errors import DataError, ModelError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.labels import FAMILIES, PHYSICAL
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.media.quality import QualityLimits
from spl_uad_hf.model.adapter import BRANCHES, PromptedTower, known_family
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.backbones.base import Backbone, ImageTower
from spl_uad_hf.model.blocks import Trace
from spl_uad_hf.model.branch import Branch, BranchOutput, Faces, Runner, Trunk, run_block
from spl_uad_hf.model.configuration import SPLUADConfig
from spl_uad_hf.model.losses import Targets, sample_losses
from spl_uad_hf.model.pretrained import PretrainedDetector


@dataclass
class SPLUADOutput(ModelOutput):
    """What `SPLUADModel` returns.

    Attributes:
        loss: The mean over the batch, where labels were given.
        logits: (batch, 2), live and attack. The larger one is the verdict.
        branch_logits: (batch, 2), the raw log-odds of the physical and of the digital branch.
        hidden_states: One branch's tokens before its first image block and after each, without the prompts.
        attentions: Its (faces, heads, tokens, tokens + prompts) attention weights in each block.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    branch_logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None


class SPLUADModel(PretrainedDetector):
    """The SPL-UAD detector. Open one with `from_pretrained`, or start one with `from_backbone`.

    Args:
        config: The backbone's configuration and the detector's settings.
        encoder: A pretrained dual encoder, with or without the adapter. By default, a random one.
    """

    config_class = SPLUADConfig
    base_model_prefix = "encoder"
    main_input_name = "pixel_values"
    input_modalities = ("image",)
    supports_gradient_checkpointing = True
    gradient_checkpointing = False
    _supports_sdpa = True
    _keep_in_fp32_modules_strict = (f"{BRANCHES}(?!.+token_)",)  # A pattern. The tokens must stay integers.

    def __init__(self, config: SPLUADConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config, encoder)
        # Before the adapter goes in, because `post_init` would overwrite its initial values.
        self.post_init()
        if not isinstance(self.encoder.vision_model, PromptedTower):
            inject_adapter_in_model(config.settings, self.encoder)
        self.encoder.vision_model.lead(config)
        self._cached: tuple[Any, Tensor, dict[str, Branch]] | None = None

    @property
    def architecture(self) -> Architecture:
        return self.settings.fitted_to(self.encoder.config.vision_config.num_hidden_layers)

    @property
    def fusion(self) -> Fusion:
        """It has a threshold only while the weights are those that the threshold was fitted on."""
        fusion = Fusion.from_dict(self.settings.fusion)
        is_stale = fusion.threshold_source and fusion.weights_digest != self.weights_digest
        return replace(fusion, threshold_source=None) if is_stale else fusion

    @fusion.setter
    def fusion(self, fusion: Fusion) -> None:
        if fusion.threshold_source:
            fusion = replace(fusion, weights_digest=self.weights_digest)
        self.settings.fusion = fusion.to_dict()

    @property
    def quality(self) -> QualityLimits:
        return QualityLimits.from_dict(self.settings.quality)

    @property
    def crop(self) -> CropSettings:
        return self.settings.crop_for(ImageTower.of(self.encoder.vision_model))

    def forward(
        self,
        pixel_values: Tensor | Faces,
        labels: Tensor | None = None,
        families: Tensor | None = None,
        face_counts: Tensor | None = None,
        return_dict: bool | None = None,
        *,
        types: Tensor | None = None,
        traces: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        spl_branch: str = PHYSICAL,
        branches: Mapping[str, Branch] | None = None,
        loss_only: bool = False,
    ) -> SPLUADOutput | tuple[Tensor, ...]:
        """Score faces. Training, prediction and export all come through here.

        Args:
            pixel_values: (faces, 3, height, width), from `SPLUADImageProcessor`.
            labels: 0 live, 1 attack.
            families: For attacks: 0 physical, 1 digital, -1 unknown.
            face_counts: How many of the faces each picture holds. The result then has a row a picture,
                from its worst face.
            return_dict: False gives a tuple.
            types: For attacks: the number of the type among its family's sorted types, or -1.
            traces: For simulated attacks: where they changed the picture, as `Targets` has it.
            output_hidden_states: Give those of the branch that `spl_branch` names. So does `output_attentions`.
            branches: What `branches()` gave, to use it again or to run only some. The others' logits are NaN.
            loss_only: Give no logits, and run each face only through the branches that learn from it.
        """
        config, fusion = self.config, Fusion.from_dict(self.settings.fusion)
        faces = pixel_values if isinstance(pixel_values, Faces) else Faces(pixel_values)
        branches = branches or self.branches()
        learners = [family for family in branches if family in fusion.branches]
        targets = None if labels is None else Targets.from_labels(labels, families, types)._replace(traces=traces)
        with_plain = targets is not None and bool(config.image_consistency_weight)
        if targets is not None:
            if len(targets.is_attack) != (count := len(faces if face_counts is None else face_counts)):
                raise DataError(f"labels and families need one value for each of the {count} pictures.")
            if self.training:
                targets.require_branches(fusion.branches)
        taught = {family: rows for family in learners if targets is not None and len(rows := targets.rows_for(family))}

        if loss_only:
            if targets is None or face_counts is not None:
                raise DataError("loss_only needs labels, one for each face, and no face_counts.")
            outputs = {
                family: branches[family](faces.through(branches[family].trunk, with_plain, rows), self._runner())
                for family, rows in taught.items()
            }
            return SPLUADOutput(loss=sample_losses(branches, outputs, targets, self.settings).mean())

        trace = Trace(
            config.output_hidden_states if output_hidden_states is None else output_hidden_states,
            config.output_attentions if output_attentions is None else output_attentions,
        )
        traced = {}
        if isinstance(pixel_values, Tensor) and (trace.output_hidden_states or trace.output_attentions):
            branch = branches[known_family(spl_branch)]
            traced[spl_branch] = branch(branch.trunk(pixel_values, with_plain, trace), trace)
        rest = {family: branch for family, branch in branches.items() if family not in traced}
        outputs = traced | self._run(rest, faces, with_plain, apart=targets is not None)

        branch_logits = stack_log_odds(outputs)
        terms = [scale * branch_logits[:, column] + bias for column, scale, bias in fusion.terms()]
        fused = torch.stack(terms, dim=-1).logsumexp(-1)

        if face_counts is not None:
            if targets is None:
                self._require_verdicts(fused)
            pictures = torch.arange(len(fused), device=fused.device).split(face_counts.tolist())
            worst = torch.stack([own[fused[own].argmax()] for own in pictures])
            fused, branch_logits = fused[worst], branch_logits[worst]
            outputs = {family: output.take(worst) for family, output in outputs.items()}
        loss = None
        if targets is not None:
            outputs = {family: outputs[family].take(rows) for family, rows in taught.items()}
            loss = sample_losses(branches, outputs, targets, self.settings).mean()
        logits = torch.stack([torch.zeros_like(fused), fused], dim=-1)
        result = SPLUADOutput(loss=loss, logits=logits, branch_logits=branch_logits, **trace.outputs())
        return result if (config.return_dict if return_dict is None else return_dict) else result.to_tuple()

    def branch_outputs(self, pixel_values: Tensor, families: Sequence[str] = FAMILIES) -> dict[str, BranchOutput]:
        """Return what `forward` makes its logits of: each branch's log-odds for its types and its patches."""
        return self._run(self.branches(families), Faces(pixel_values), with_plain=False, apart=True)

    def get_image_features(
        self, pixel_values: Tensor, spl_branch: str = PHYSICAL, **options: Any
    ) -> BaseModelOutputWithPooling:
        """Return one branch's tokens for its own crop, and as `pooler_output` its feature before the readout."""
        pixels = self.trunk(spl_branch).own_pixels(pixel_values)
        output = self.encoder.vision_model(pixel_values=pixels, spl_branch=spl_branch, **options)
        output.pooler_output = Backbone.of(self.encoder).image_projection(output.pooler_output)
        return output

    def trunk(self, family: str) -> Trunk:
        """Return the frozen part of a family's branch."""
        tower = self.encoder.vision_model
        return Trunk(ImageTower.of(tower), tower.branch(family).architecture, self.crop, family)

    def branches(self, families: Sequence[str] = FAMILIES) -> dict[str, Branch]:
        """Return the branches. Outside training, they are computed again only when the adapter has changed."""
        crop, tensors = self.crop, self._adapter_tensors()
        learns = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        # A replica of `DataParallel` lives for one call, and lists no parameters.
        if self.training or learns or getattr(self, "_is_replica", False):
            self._cached = None
            return {family: self.branch(family) for family in families}
        # Compared by value, which costs a millisecond and notices every way of changing a weight.
        values = torch.cat([tensor.detach().flatten().float() for tensor in tensors])
        frozen = next(self.encoder.vision_model.base_layer.parameters())
        autocast = torch.is_autocast_enabled(frozen.device.type)
        state = (self.encoder.vision_model.active_name, crop, frozen.device, frozen.dtype, frozen.data_ptr(), autocast)
        cached = self._cached
        if cached is None or cached[0] != state or not torch.equal(cached[1], values):
            with torch.inference_mode(False), torch.no_grad():
                both = {family: self.branch(family) for family in FAMILIES}
            cached = self._cached = (state, values, both)
        return {family: cached[2][family] for family in families}

    def branch(self, family: str) -> Branch:
        """Compute one branch afresh. In training, it samples one description a class."""
        return Branch(self.encoder, self.crop, family, self.training)

    def branch_parameters(self, family: str) -> list[nn.Parameter]:
        """Return the parameters of one family's branch, in both towers."""
        branches = (self.encoder.vision_model.branch(family), self.encoder.text_model.branch(family))
        return [parameter for branch in branches for parameter in branch.parameters()]

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._cached = None  # The backbone may change too.
        return super().load_state_dict(*args, **kwargs)

    def _run(
        self, branches: Mapping[str, Branch], faces: Faces, with_plain: bool, apart: bool
    ) -> dict[str, BranchOutput]:
        """`apart` keeps each branch out of the other's graph, where it would get gradients of zero and not None."""
        own, run = list(branches.values()), self._runner()
        if len(own) == 2 and own[0].runs_with(own[1]) and not apart and run is run_block:
            return dict(zip(branches, Branch.run_together(own, faces.through(own[0].trunk)), strict=True))
        return {family: branch(faces.through(branch.trunk, with_plain), run) for family, branch in branches.items()}

    def _runner(self) -> Runner:
        if not (self.gradient_checkpointing and self.training):
            return run_block
        # The reentrant kind would miss the prompts, which are no arguments of a block.
        return partial(self._gradient_checkpointing_func, use_reentrant=False)

    def _adapter_tensors(self) -> list[Tensor]:
        adapters = (
            tower.spl_branches[tower.active_name] for tower in (self.encoder.vision_model, self.encoder.text_model)
        )
        return [tensor for adapter in adapters for tensor in (*adapter.parameters(), *adapter.buffers())]

    def _require_verdicts(self, fused: Tensor) -> None:
        """A pipeline puts the first label, live, on top of scores that mean nothing."""
        self.fusion.require_calibration()
        if not fused.isfinite().all():
            raise ModelError("The model gave no finite score. Its weights are damaged, or overflow in this dtype.")


def stack_log_odds(outputs: Mapping[str, BranchOutput]) -> Tensor:
    """Return `branch_logits`, with NaN for a branch that has not run."""
    log_odds = {family: output.log_odds for family, output in outputs.items()}
    absent = torch.full_like(next(iter(log_odds.values())), torch.nan)
    return torch.stack([log_odds.get(family, absent) for family in FAMILIES], dim=-1)
