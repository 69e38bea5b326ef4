"""transformers' `Trainer`, which publishes as `spl-uad push` does."""

import logging
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, HfApi
from transformers import Trainer
from transformers.trainer_utils import HubStrategy

from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.upload import check_destination, upload_model

logger = logging.getLogger(__name__)


class SPLUADTrainer(Trainer):
    """Uploads the model alone, with its card and licence, and makes a new repository private.

    The stock class makes it public, replaces the card, and uploads all of `output_dir`, with a pickle of local paths.
    """

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.is_world_process_zero():
            self.hub_model_id = check_destination(**self._destination(token, private))
            self.push_in_progress = None

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        license: str | None = None,
        **card_fields: Any,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Save the model in `output_dir`, and publish it. `license` is a Hub licence id."""
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self.create_model_card(**card_fields)
        if not self.is_world_process_zero():
            return None
        upload = partial(
            upload_model,
            Path(self.args.output_dir),
            **self._destination(token, private),
            license=license,
            revision=revision or self.args.hub_revision,
            commit_message=commit_message,
        )
        return upload() if blocking else HfApi().run_as_future(upload)

    def create_model_card(self, **card_fields: Any) -> None:
        """Save the model, which writes its own card."""
        self.save_model(_internal_call=True)
        if card_fields:
            logger.warning("The model writes its own card. Add %s to its README.md yourself.", ", ".join(card_fields))

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Publish a checkpoint's model. What resuming needs is pickled, and stays local under any `hub_strategy`."""
        if self.is_world_process_zero() and self.args.hub_strategy != HubStrategy.END:
            self.callback_handler.on_push_begin(self.args, self.state, self.control)
            message = f"Training in progress, step {self.state.global_step}"
            try:
                upload_model(
                    Path(checkpoint_folder),
                    **self._destination(),
                    revision=self.args.hub_revision,
                    commit_message=message,
                )
            except ModelError as error:  # An outage must not end the run.
                logger.warning("%s Training goes on.", error)

    def _destination(self, token: str | None = None, private: bool | None = None) -> dict[str, Any]:
        return {
            "repo_id": self.hub_model_id or self.args.hub_model_id or Path(self.args.output_dir).absolute().name,
            "private": self.args.hub_private_repo if private is None else private,
            "token": token or self.args.hub_token,
        }
