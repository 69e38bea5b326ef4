"""How `SPLUADModel` is started, opened and saved."""

import os
import shutil
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn, Self

import torch
from huggingface_hub import CommitInfo
from peft import PeftModel, get_peft_model_state_dict
from safetensors import SafetensorError
from transformers import AutoModel, PreTrainedModel

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub import folder as layout
from spl_uad_hf.hub.card import copy_card, write_card
from spl_uad_hf.hub.export import refuse_export
from spl_uad_hf.hub.folder import Record, read_record, record_for_weights, write_record
from spl_uad_hf.hub.upload import upload_model
from spl_uad_hf.model import adapter
from spl_uad_hf.model.adapter import BRANCHES
from spl_uad_hf.model.architecture import values_of
from spl_uad_hf.model.backbones import (
    DEFAULT_BACKBONE,
    declared_statistics,
    load_backbone,
    load_tokenizer,
    pin_backbone,
    quiet_transformers,
    refuse_mismatch,
)
from spl_uad_hf.model.configuration import SETTINGS, DetectorSettings, SPLAdapterConfig, SPLUADConfig
from spl_uad_hf.model.context import generate_context
from spl_uad_hf.model.image_processing import SPLUADImageProcessor
from spl_uad_hf.model.text_features import read_text_features, write_text_features

_HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download")
_PUSH_OPTIONS = ("private", "license", "token", "revision", "commit_message", "commit_description", "create_pr")
_OVERRIDES = (*SETTINGS, "output_hidden_states", "output_attentions", "return_dict")
# What transformers' own callers hand on, and which changes nothing in a model that is on this disk.
_PLUMBING = (
    "_from_auto", "_from_pipeline", "adapter_kwargs", "code_revision", "low_cpu_mem_usage", "proxies",
    "trust_remote_code", "use_safetensors", "weights_only",
)  # fmt: skip


def _refuse_other_adapter(*_: Any, **__: Any) -> NoReturn:
    raise ModelError(
        "This model is a PEFT adapter on a backbone already, and takes no other on top. Open it with "
        "is_trainable=True to train it, or start one that has LoRA: SPLUADModel.from_backbone(name, lora_rank=8)."
    )


class _AdapterConfigs(dict[str, SPLAdapterConfig]):
    """Writing here is the first thing that `get_peft_model` does to a model."""

    __setitem__ = update = _refuse_other_adapter


class PretrainedDetector(PreTrainedModel):
    """The half of `SPLUADModel` that deals with folders and adapters."""

    fusion: Fusion
    # The folder that the model was opened from, and the settings and record which its card describes.
    _opened_card: tuple[Path, dict[str, Any], Record | None] | None = None

    def __init__(self, config: SPLUADConfig, encoder: PreTrainedModel | None) -> None:
        super().__init__(config)
        self.encoder = AutoModel.from_config(config.encoder_config) if encoder is None else encoder
        self._records: dict[str, Record | None] = {}

    @property
    def settings(self) -> SPLAdapterConfig:
        """The active adapter's settings, which `config` reads and writes too."""
        return self.config.settings

    @property
    def peft_config(self) -> dict[str, SPLAdapterConfig]:
        return _AdapterConfigs(self.encoder.peft_config)

    @property
    def weights_digest(self) -> str:
        """Of the active adapter's weights, as they are now."""
        return adapter.adapter_digest(self.encoder)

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
        pinned = pin_backbone(os.fspath(backbone))
        name, wanted = pinned or os.fspath(backbone), DetectorSettings(backbone_name=pinned, **settings)
        wanted.crop = declared_statistics(name) | wanted.crop
        encoder = load_backbone(name, attn_implementation)
        model = cls._around(encoder, wanted)
        model.config.crop = model.crop.to_dict()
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
        _only_to_freeze: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Open "starter", a folder or a Hub id, which holds a whole checkpoint or an adapter.

        Args:
            pretrained_model_name_or_path: What to open.
            is_trainable: Let the adapter take gradients. The backbone never does.
            backbone: For an adapter: a backbone to use in place of the one that it names, such as a local copy.
            _only_to_freeze: Leave the text tower out where an adapter stores its features. For `open_to_freeze`.
            **kwargs: Those of transformers, such as `revision`, `token`, `dtype` and a `device_map` of one device,
                and settings to override, such as `loss`.
        """
        hub_options = {name: kwargs.pop(name) for name in _HUB_OPTIONS if name in kwargs}
        folder = layout.resolve_model(pretrained_model_name_or_path, kwargs.pop("revision", None), **hub_options)
        folder /= kwargs.pop("subfolder", None) or ""
        refuse_export(folder, "opened or trained as a torch model")
        wants_report = kwargs.pop("output_loading_info", False)
        overrides = {name: kwargs.pop(name) for name in _OVERRIDES if name in kwargs}
        if overrides.get("output_attentions"):  # transformers' config insists on it.
            kwargs.setdefault("attn_implementation", "eager")
        dtypes = kwargs.pop("dtype", None), kwargs.pop("torch_dtype", None)
        kwargs |= {"dtype": dtypes[0] or dtypes[1], "device_map": one_device(kwargs.get("device_map"))}
        report: dict[str, Any] = {"missing_keys": set(), "unexpected_keys": set(), "mismatched_keys": set()}
        try:
            if (folder / layout.CONFIG_FILE).exists():
                if backbone:
                    raise SettingsError(f"{folder} holds its own backbone. For another, open its adapter/ folder.")
                model, report = cls._from_checkpoint(folder, *model_args, **kwargs)
            else:
                model = cls._from_adapter(folder, backbone, hub_options, _only_to_freeze, **kwargs)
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
        model.config.update(overrides)
        model.settings.inference_mode = not is_trainable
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
        state = adapter.checkpoint_state(self, kwargs.pop("state_dict", None))
        # Under the names that the modules have now: transformers' renaming does not see through the wrappers.
        kwargs["save_original_format"] = False
        with quiet_transformers():
            super().save_pretrained(folder, is_main_process=is_main_process, state_dict=state, **kwargs)
        if not is_main_process:
            return
        adapter.store_float32_config(folder / layout.CONFIG_FILE)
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
        adapter.save_adapter(self.encoder, Path(folder))
        write_text_features(self.encoder, Path(folder))
        self._write_papers(Path(folder), record)

    def load_adapter(self, source: str | os.PathLike[str], adapter_name: str, is_trainable: bool = False) -> None:
        """Add another model's adapter to this backbone. `set_adapter` then switches to it, threshold included."""
        folder = layout.resolve_model(source)
        folder = folder / layout.ADAPTER_FOLDER if (folder / layout.CONFIG_FILE).exists() else folder
        adapter.add_adapter(self.encoder, folder, adapter_name, is_trainable)
        self._records[adapter_name] = read_record(folder)

    add_adapter = _refuse_other_adapter

    def active_adapters(self) -> list[str]:
        return list(self.encoder.vision_model.active_adapters)

    def get_adapter_state_dict(self, adapter_name: str | None = None, state_dict: Any = None) -> dict[str, Any]:
        return get_peft_model_state_dict(self, state_dict, adapter_name or self.encoder.vision_model.active_name)

    def set_adapter(self, adapter_name: str) -> None:
        """Make one of the loaded adapters the active one."""
        adapter.activate(self.encoder, adapter_name)

    def disable_adapters(self) -> None:
        """Make `encoder` the plain backbone, until `enable_adapters`. Meanwhile the model gives no score."""
        adapter.set_enabled(self.encoder, False)

    def enable_adapters(self) -> None:
        adapter.set_enabled(self.encoder, True)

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
        with quiet_transformers():
            model, report = super().from_pretrained(folder, *model_args, **options)
        refuse_mismatch(f"The model in {folder}", set(report["missing_keys"]), set(report["unexpected_keys"]))
        return model, report

    @classmethod
    def _from_adapter(
        cls,
        folder: Path,
        backbone: str | os.PathLike[str] | None,
        hub_options: dict[str, Any],
        only_to_freeze: bool,
        **kwargs: Any,
    ) -> Self:
        dtype, device, attention = (kwargs.pop(name, None) for name in ("dtype", "device_map", "attn_implementation"))
        if unknown := sorted(name for name, value in kwargs.items() if name not in _PLUMBING and value):
            raise SettingsError(
                f"{folder} holds an adapter, which is opened without {', '.join(unknown)}. Check the name, "
                "or save the whole model with save_pretrained, and open that."
            )
        stored = adapter.read_adapter_config(folder)
        text = read_text_features(folder, stored.backbone_name) if only_to_freeze else None
        if name := backbone or stored.backbone_name:
            encoder = load_backbone(os.fspath(name), attention, text.hollow_tower() if text else None, **hub_options)
        elif (folder.parent / layout.CONFIG_FILE).exists():
            encoder = adapter.without_adapters(
                cls.from_pretrained(folder.parent, attn_implementation=attention).encoder
            )
        else:
            raise ModelError(
                f"The adapter in {folder} was trained on a local backbone, whose path it does not store. "
                "Open the whole model folder, or give the backbone: from_pretrained(adapter, backbone=...)."
            )
        if dtype not in (None, "auto"):
            encoder.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
        model = cls._around(encoder, stored)
        adapter.load_adapter_weights(encoder, folder)
        if text:
            text.stand_in(encoder)
        return model.to(device)


def one_device(device_map: Any) -> torch.device | None:
    """The model is small, and its pass is not one that accelerate could spread over devices."""
    if isinstance(device_map, dict) and len(set(device_map.values())) == 1:
        [device_map] = set(device_map.values())
    if device_map in ("auto", "balanced", "balanced_low_0", "sequential"):
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return None if device_map is None else torch.empty(0, device=device_map).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise SettingsError(
            f"The device {device_map!r} cannot be used: {str(error).partition('.')[0]}. "
            "Give one device of this machine. Try cpu."
        ) from error
