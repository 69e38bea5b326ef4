"""How `SPLUADModel` is started, opened and saved."""

import os
import shutil
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from huggingface_hub import CommitInfo
from peft import PeftModel
from safetensors import SafetensorError
from transformers import AutoModel, PreTrainedModel

from spl_uad_hf.errors import ModelError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub import folder as layout
from spl_uad_hf.hub.card import copy_card, write_card
from spl_uad_hf.hub.export import refuse_export
from spl_uad_hf.hub.record import Record, read_record, record_for_weights, write_record
from spl_uad_hf.hub.upload import upload_model
from spl_uad_hf.model.adapter import files
from spl_uad_hf.model.adapter.config import DetectorSettings
from spl_uad_hf.model.adapter.layer import BRANCHES
from spl_uad_hf.model.adapter.tuner import refuse_mismatch
from spl_uad_hf.model.architecture import values_of
from spl_uad_hf.model.backbones import (
    DEFAULT_BACKBONE,
    declared_statistics,
    load_backbone,
    load_tokenizer,
    pin_backbone,
)
from spl_uad_hf.model.configuration import SPLUADConfig
from spl_uad_hf.model.context import generate_context
from spl_uad_hf.model.image_processing import SPLUADImageProcessor

_HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download")
_PUSH_OPTIONS = ("private", "license", "token", "revision", "commit_message", "commit_description", "create_pr")


class PretrainedDetector(PreTrainedModel):
    """The half of `SPLUADModel` that deals with folders."""

    fusion: Fusion
    # The folder that the model was opened from, and the settings and record which its card describes.
    _opened_card: tuple[Path, dict[str, Any], Record | None] | None = None

    def __init__(self, config: SPLUADConfig, encoder: PreTrainedModel | None) -> None:
        super().__init__(config)
        self.encoder = AutoModel.from_config(config.encoder_config) if encoder is None else encoder
        self._records: dict[str, Record | None] = {}

    @property
    def weights_digest(self) -> str:
        """Of the active adapter's weights, as they are now."""
        return files.adapter_digest(self.encoder)

    @property
    def record(self) -> Record | None:
        """How the active adapter was trained and calibrated: the content of `training.json`."""
        return self._records.get(self.encoder.vision_model.active_name)

    @record.setter
    def record(self, record: Record | None) -> None:
        self._records[self.encoder.vision_model.active_name] = record

    @classmethod
    def from_backbone(
        cls,
        backbone: str | os.PathLike[str] = DEFAULT_BACKBONE,
        *,
        attn_implementation: str | None = None,
        **settings: Any,
    ) -> Self:
        """Return an untrained model on a pretrained backbone. `settings` are fields of `DetectorSettings`."""
        name = os.fspath(backbone)
        encoder = load_backbone(name, attn_implementation)
        model = cls._around(encoder, DetectorSettings(backbone_name=pin_backbone(name), **settings))
        model.settings.crop = declared_statistics(name) | model.settings.crop
        model.settings.crop = model.config.crop = model.crop.to_dict()
        generate_context(encoder, load_tokenizer(name))
        return model.train()

    @classmethod
    def from_peft(cls, peft_model: PeftModel) -> Self:
        """Return a detector that shares a `PeftModel`'s weights, and follows its active adapter."""
        return cls._around(peft_model.get_base_model(), peft_model.active_peft_config).train(peft_model.training)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike[str] = layout.STARTER,
        *model_args: Any,
        is_trainable: bool = False,
        backbone: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Open "starter", a folder or a Hub id, which holds a whole checkpoint or an adapter.

        Args:
            pretrained_model_name_or_path: What to open.
            is_trainable: Let the adapter take gradients. The backbone never does.
            backbone: For an adapter: a backbone to use in place of the one that it names, such as a local copy.
            **kwargs: Those of transformers, such as `revision`, `token` and `dtype`.
        """
        hub_options = {name: kwargs.pop(name) for name in _HUB_OPTIONS if name in kwargs}
        folder = layout.resolve_model(pretrained_model_name_or_path, kwargs.pop("revision", None), **hub_options)
        folder /= kwargs.pop("subfolder", None) or ""
        refuse_export(folder, "opened or trained as a torch model")
        wants_report = kwargs.pop("output_loading_info", False)
        report: dict[str, Any] = {"missing_keys": set(), "unexpected_keys": set(), "mismatched_keys": set()}
        try:
            if (folder / layout.CONFIG_FILE).exists():
                model, report = cls._from_checkpoint(folder, *model_args, **kwargs)
            else:
                model = cls._from_adapter(folder, backbone, hub_options, **kwargs)
        except (SafetensorError, RuntimeError, OSError) as error:
            raise ModelError(
                f"The model in {folder} is damaged or incomplete. Get it again. The cause: {error}"
            ) from error
        model.record = read_record(folder)
        model.settings.tie_threshold((model.record or {}).get("weights_digest") or model.weights_digest)
        if (folder / layout.CARD_FILE).exists():
            model._opened_card = deepcopy(
                (folder.absolute(), values_of(model.settings, DetectorSettings), model.record)
            )
        # transformers leaves every loaded tensor trainable.
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(is_trainable and BRANCHES in name)
        model.eval()
        return (model, report) if wants_report else model

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, **kwargs: Any
    ) -> None:
        """Write a whole model folder: the checkpoint, the processor, `adapter/`, `training.json` and the card."""
        folder = Path(save_directory)
        push_options = {name: kwargs.pop(name) for name in _PUSH_OPTIONS if name in kwargs}
        # transformers' own upload would be public, and would come before the processor and the card are written.
        repo_id = kwargs.pop("repo_id", folder.name) if kwargs.pop("push_to_hub", False) else None
        record = self._update_record()
        self.config.update(values_of(self.settings, DetectorSettings))
        state = files.checkpoint_state(self, kwargs.pop("state_dict", None))
        # Under the names that the modules have now: transformers' renaming does not see through the wrappers.
        kwargs["save_original_format"] = False
        super().save_pretrained(folder, is_main_process=is_main_process, state_dict=state, **kwargs)
        if not is_main_process:
            return
        files.store_float32_config(folder / layout.CONFIG_FILE)
        SPLUADImageProcessor.from_settings(self.crop, self.quality).save_pretrained(folder)
        layout.write_auto_map(folder)
        self.save_adapter(folder / layout.ADAPTER_FOLDER)
        self._write_papers(folder, record)
        if repo_id:
            upload_model(folder, repo_id, **push_options)

    def push_to_hub(self, repo_id: str, *, max_shard_size: int | str = "50GB", **options: Any) -> CommitInfo:
        """Publish weights, adapter, processor and card in one commit. A new repository is private by default.

        `options` are those of `upload_model`, such as `private`, `license`, `token` and `revision`. An unchanged
        model keeps the card that it was opened with, and so its author's edits.
        """
        with TemporaryDirectory() as name:
            folder = Path(name)
            self.save_pretrained(folder, max_shard_size=max_shard_size)
            if self._opened_card:
                opened, *described = self._opened_card
                if described == [values_of(self.settings, DetectorSettings), read_record(folder)] and opened.exists():
                    copy_card(opened, folder)
            return upload_model(folder, repo_id, **options)

    def save_adapter(self, folder: str | os.PathLike[str]) -> None:
        """Write the active adapter alone, as `PeftModel.from_pretrained` and `from_pretrained` read it."""
        record = self._update_record()
        files.save_adapter(self.encoder, Path(folder))
        self._write_papers(Path(folder), record)

    def load_adapter(self, source: str | os.PathLike[str], adapter_name: str, is_trainable: bool = False) -> None:
        """Add another model's adapter to this backbone. `set_adapter` then switches to it, threshold included."""
        folder = layout.resolve_model(source)
        folder = folder / layout.ADAPTER_FOLDER if (folder / layout.CONFIG_FILE).exists() else folder
        files.add_adapter(self.encoder, folder, adapter_name, is_trainable)
        self._records[adapter_name] = read_record(folder)

    def set_adapter(self, adapter_name: str) -> None:
        """Make one of the loaded adapters the active one."""
        files.activate(self.encoder, adapter_name)

    def disable_adapters(self) -> None:
        """Make `encoder` the plain backbone, until `enable_adapters`. Meanwhile the model gives no score."""
        files.set_enabled(self.encoder, False)

    def enable_adapters(self) -> None:
        files.set_enabled(self.encoder, True)

    def _update_record(self) -> Record:
        """Return the record of the weights as they are now. If they have changed, the threshold no longer holds."""
        record, fusion = record_for_weights(self.record, self.weights_digest), self.fusion
        self.fusion = fusion
        if fusion.threshold_source:
            record.pop("changed_since_calibration", None)
        return record

    def _write_papers(self, folder: Path, record: Record) -> None:
        write_record(folder, record)
        write_card(folder, values_of(self.settings, DetectorSettings), record)
        # safetensors makes its files private, and a service often runs as another user than the one who trained.
        for weights in folder.glob("*.safetensors"):
            shutil.copymode(folder / layout.RECORD_FILE, weights)

    @classmethod
    def _around(cls, encoder: PreTrainedModel, settings: DetectorSettings) -> Self:
        # Building the model would otherwise choose the attention afresh, and overwrite loaded weights.
        attention = encoder.vision_model.config._attn_implementation
        values = deepcopy(values_of(settings, DetectorSettings))
        values |= {"encoder_config": encoder.config, "attn_implementation": attention}
        config = SPLUADConfig(**values)
        for module in encoder.modules():
            module._is_hf_initialized = True
        return cls(config, encoder)

    @classmethod
    def _from_checkpoint(cls, folder: Path, *model_args: Any, **kwargs: Any) -> tuple[Self, dict[str, Any]]:
        layout.read_config(folder)
        options = {"use_kernels": False} | kwargs | {"output_loading_info": True, "use_safetensors": True}
        model, report = super().from_pretrained(folder, *model_args, **options)
        refuse_mismatch(f"The model in {folder}", set(report["missing_keys"]), set(report["unexpected_keys"]))
        return model, report

    @classmethod
    def _from_adapter(
        cls, folder: Path, backbone: str | os.PathLike[str] | None, hub_options: dict[str, Any], **kwargs: Any
    ) -> Self:
        adapter = files.read_adapter_config(folder)
        if name := backbone or adapter.backbone_name:
            encoder = load_backbone(os.fspath(name), kwargs.get("attn_implementation"), **hub_options)
        elif (folder.parent / layout.CONFIG_FILE).exists():
            encoder = files.without_adapters(cls.from_pretrained(folder.parent).encoder)
        else:
            raise ModelError(
                f"The adapter in {folder} was trained on a local backbone, whose path it does not store. "
                "Open the whole model folder, or give the backbone: from_pretrained(adapter, backbone=...)."
            )
        if (dtype := kwargs.get("dtype")) not in (None, "auto"):
            encoder.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
        model = cls._around(encoder, adapter)
        files.load_adapter_weights(encoder, folder)
        return model
