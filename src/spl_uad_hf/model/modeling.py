"""`SPLUADModel`: a frozen dual encoder, the adapter, and the fusion of its two branches."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from peft import inject_adapter_in_model
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from spl_uad_hf.errors import DataError, ModelError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.media.quality import QualityLimits
from spl_uad_hf.model import towers
from spl_uad_hf.model.adapter.config import SPLAdapterConfig
from spl_uad_hf.model.adapter.layer import BRANCHES, PromptedTower
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.branch import Branch, BranchOutput
from spl_uad_hf.model.configuration import SPLUADConfig
from spl_uad_hf.model.features import HIDDEN, PLAIN, Features, climb, plain_only, take_rows
from spl_uad_hf.model.losses import Targets, sample_losses
from spl_uad_hf.model.pretrained import PretrainedDetector
from spl_uad_hf.model.sight import seen_by


@dataclass
class SPLUADOutput(ModelOutput):
    """What `SPLUADModel` returns.

    Attributes:
        loss: The mean over the batch, where labels were given.
        logits: (batch, 2), live and attack. The larger one is the verdict.
        branch_logits: (batch, 2), the raw log-odds of the physical and of the digital branch.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    branch_logits: Tensor | None = None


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
    _supports_sdpa = True
    _keep_in_fp32_modules_strict = (BRANCHES,)

    def __init__(self, config: SPLUADConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config, encoder)
        # Before the adapter goes in, because `post_init` would overwrite its initial values.
        self.post_init()
        if not isinstance(self.encoder.vision_model, PromptedTower):
            inject_adapter_in_model(config.adapter_config(), self.encoder)
        self._cached: tuple[Any, Tensor, dict[str, Branch]] | None = None

    @property
    def settings(self) -> SPLAdapterConfig:
        """The active adapter's settings. `config` follows them when the model is saved."""
        tower = self.encoder.vision_model
        return tower.settings[tower.active_name]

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
        self.settings.fusion = self.config.fusion = fusion.to_dict()

    @property
    def quality(self) -> QualityLimits:
        return QualityLimits.from_dict(self.settings.quality)

    @property
    def crop(self) -> CropSettings:
        mean, std = towers.pixel_statistics(self.encoder)
        backbones = CropSettings(image_size=towers.input_size(self.encoder), image_mean=mean, image_std=std)
        crop = CropSettings.from_dict(asdict(backbones) | self.settings.crop)
        return replace(crop, close_up_width=self.settings.close_up_width)

    def forward(
        self,
        pixel_values: Tensor,
        labels: Tensor | None = None,
        families: Tensor | None = None,
        face_counts: Tensor | None = None,
        return_dict: bool = True,
    ) -> SPLUADOutput | tuple[Tensor, ...]:
        """Score faces.

        Args:
            pixel_values: (faces, 3, height, width), from `SPLUADImageProcessor`.
            labels: 0 live, 1 attack.
            families: For attacks: 0 physical, 1 digital, -1 unknown.
            face_counts: How many of the faces each picture holds. The result then has a row a picture,
                from its worst face.
            return_dict: False gives a tuple.
        """
        shared = self.shared_features(pixel_values, with_plain=labels is not None)
        branches = self.branches()
        outputs = {family: branch(shared) for family, branch in branches.items()}
        branch_logits = torch.stack([output.log_odds for output in outputs.values()], dim=-1)
        targets = None if labels is None else Targets.from_labels(labels, families)
        fusion = Fusion.from_dict(self.settings.fusion)
        if targets is not None and self.training:
            targets.require_branches(fusion.branches)
        fused = self._fuse(fusion, branch_logits)

        rows = torch.arange(len(fused), device=fused.device)
        if face_counts is not None:
            if targets is None:
                self._require_verdicts(fused)
            rows = torch.stack([own[fused[own].argmax()] for own in rows.split(face_counts.tolist())])

        def output_on(family: str, pictures: Tensor) -> BranchOutput:
            return BranchOutput(*(tensor[rows[pictures]] for tensor in outputs[family]))

        loss = None
        if targets is not None:
            if not targets.is_attack.shape == targets.families.shape == rows.shape:
                raise DataError(f"labels and families need one value for each of the {len(rows)} pictures.")
            plain = take_rows(plain_only(shared), rows)
            switched_on = {family: branches[family] for family in fusion.branches}
            loss = sample_losses(switched_on, output_on, plain, targets).mean()
        logits = torch.stack([torch.zeros_like(fused), fused], dim=-1)
        output = SPLUADOutput(loss=loss, logits=logits[rows], branch_logits=branch_logits[rows])
        return output if return_dict else output.to_tuple()

    def shared_features(self, pixel_values: Tensor, with_plain: bool = False) -> Features:
        """Run the frozen blocks below `first_prompted_block`. `with_plain` adds what the consistency loss needs."""
        architecture, crop = self.architecture, self.crop
        tower = towers.image_tower(self.encoder.vision_model.base_layer, architecture.num_blocks)
        top, depth = int(architecture.first_prompted_block), len(tower.blocks)
        shared: Features = {}
        for prefix, family in {architecture.prefix_of(family): family for family in FAMILIES}.items():
            pixels = seen_by(family, pixel_values, crop, tower.patch_size)
            hidden = tower.input_norm(tower.embeddings(pixels.to(tower.final_norm.weight.dtype)))
            features = climb({HIDDEN: hidden}, tower.blocks[:top], 0, depth, architecture)
            if with_plain and architecture.image_consistency_weight:
                with torch.no_grad():
                    plain = climb(features, tower.blocks[top:], top, depth, Architecture())
                    features[PLAIN] = tower.final_norm(plain[HIDDEN][:, 0])
            shared |= {prefix + name: tensor for name, tensor in features.items()}
        return shared

    def branches(self) -> dict[str, Branch]:
        """Return both branches. Outside training, they are computed again only when the adapter has changed."""
        tensors = self._adapter_tensors()
        if self.training or (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
            self._cached = None
            return {family: self.branch(family) for family in FAMILIES}
        # Compared by value, which costs a millisecond and notices every way of changing a weight.
        values = torch.cat([tensor.detach().flatten().float() for tensor in tensors])
        frozen = next(self.encoder.vision_model.base_layer.parameters())
        autocast = torch.is_autocast_enabled(frozen.device.type)
        state = (self.encoder.vision_model.active_name, frozen.device, frozen.dtype, frozen.data_ptr(), autocast)
        cached = self._cached
        if cached is None or cached[0] != state or not torch.equal(cached[1], values):
            with torch.inference_mode(False), torch.no_grad():
                cached = self._cached = (state, values, {family: self.branch(family) for family in FAMILIES})
        return cached[2]

    def branch(self, family: str) -> Branch:
        """Compute one branch afresh. In training, it samples one description a class."""
        return Branch(self.encoder, self.architecture, self.settings.descriptions, family, self.training)

    def branch_parameters(self, family: str) -> list[nn.Parameter]:
        """Return the parameters of one family's branch, in both towers."""
        branches = (self.encoder.vision_model.branch(family), self.encoder.text_model.branch(family))
        return [parameter for branch in branches for parameter in branch.parameters()]

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._cached = None  # The backbone may change too.
        return super().load_state_dict(*args, **kwargs)

    def _adapter_tensors(self) -> list[Tensor]:
        adapters = (
            tower.spl_branches[tower.active_name] for tower in (self.encoder.vision_model, self.encoder.text_model)
        )
        return [tensor for adapter in adapters for tensor in (*adapter.parameters(), *adapter.buffers())]

    def _fuse(self, fusion: Fusion, branch_logits: Tensor) -> Tensor:
        """`Fusion.log_odds`, with gradients."""
        calibrated = branch_logits * branch_logits.new_tensor(fusion.scales) + branch_logits.new_tensor(fusion.biases)
        return calibrated[:, [FAMILIES.index(family) for family in fusion.branches]].logsumexp(-1) - fusion.offset

    def _require_verdicts(self, fused: Tensor) -> None:
        """A pipeline puts the first label, live, on top of scores that mean nothing."""
        self.fusion.require_calibration()
        if not fused.isfinite().all():
            raise ModelError("The model gave no finite score. Its weights are damaged, or overflow in this dtype.")
