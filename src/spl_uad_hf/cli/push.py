"""`spl-uad push`."""

from typing import Any

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.hub.folder import ADAPTER_CONFIG_FILE, CONFIG_FILE, resolve_model
from spl_uad_hf.hub.upload import upload_model


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="A model folder, an export, an adapter, a Hub id or starter")
    add("--repo_id", required=True, help="Where to publish it: org/name")
    add("--public", action="store_true", help="Make a new repository public. By default it is private")
    add("--license", help="A Hub licence id for your weights, such as cc-by-nc-4.0. By default, the card's")
    add("--branch", help="The branch to commit to. By default, main")
    add("--commit_message", help="The commit's title")
    add("--revision", help="Where --model is a Hub id: its branch, tag or commit")


def run(options: Namespace) -> int:
    folder = resolve_model(options.model, options.revision)
    destination: dict[str, Any] = {
        "private": False if options.public else None,
        "license": options.license,
        "revision": options.branch,
        "commit_message": options.commit_message,
    }
    if (folder / ADAPTER_CONFIG_FILE).exists() and not (folder / CONFIG_FILE).exists():
        # transformers can open only a whole checkpoint, so the adapter first gets its backbone.
        from spl_uad_hf.model.auto import SPLUADModel

        commit = SPLUADModel.from_pretrained(folder).push_to_hub(options.repo_id, **destination)
    else:
        commit = upload_model(folder, options.repo_id, **destination)
    print(commit.commit_url)
    return 0
