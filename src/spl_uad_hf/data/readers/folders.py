"""Labelled folders: the names of the folders above a file say what it is."""

import itertools
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from spl_uad_hf.data.listing import Entry, Listing, files_outside
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.labels import ATTACK, FAMILIES, LIVE, parse_attack_type, parse_label, parse_split, split_name

Folders = tuple[str, ...]
_UNSPLIT = "it is in no split's folder, though other files are. Move it into one, or leave it out with --exclude."


def read_folders(root: Path, paths: Sequence[str], options: DataOptions) -> Listing:
    """List a tree such as `train/live/alice/1.jpg`, whatever the order of its levels."""
    folders = list(dict.fromkeys(path.rpartition("/")[0] for path in paths))
    top = "" if options.assume_live or options.live_label is not None else _labelled_part(folders)
    beside = {folder for folder in folders if not f"{folder}/".startswith(top)}
    folders = [folder for folder in folders if folder not in beside]
    routes = [_route(folder) for folder in folders]
    meanings = dict(zip(folders, _interpret(routes, root.resolve().name, options), strict=True))
    entries, left_out = [], []
    for path in paths:
        if (folder := path.rpartition("/")[0]) in beside:
            left_out.append(path)
        else:
            entries.append(meanings[folder]._replace(path=path))
    notes = list(files_outside(str(root / top), left_out))
    return Listing("folders", str(root), root.resolve().name, root.absolute(), entries, notes=notes)


def _labelled_part(folders: Sequence[str]) -> str:
    """Return the folder, such as "dataset/" in a project, that holds all labelled files, of both classes; or ""."""
    labels = {folder: set(map(parse_label, _route(folder))) - {None} for folder in folders}
    found = set().union(*labels.values())
    if LIVE not in found or len(found) == 1:
        return ""
    shared = filter(None, posixpath.commonpath([folder for folder in folders if labels[folder]]).split("/"))
    plain = itertools.takewhile(lambda name: not any(map(_is_label_or_split, _route(name))), shared)
    return "".join(f"{name}/" for name in plain)


def _is_label_or_split(name: str) -> bool:
    return bool(parse_label(name) or parse_split(name))


def _route(folder: str) -> Folders:
    """Return a folder's levels. A name such as `training_real` counts as two."""
    route: list[str] = []
    for name in filter(None, folder.split("/")):
        words = re.split(r"[\s_-]+", name)
        is_pair = len(words) == 2 and any(map(parse_split, words)) and any(map(parse_label, words))
        route += words if is_pair else [name]
    return tuple(route)


def _interpret(routes: list[Folders], root_name: str, options: DataOptions) -> list[Entry]:
    """Return an entry, without its path, for each chain of folders."""
    splits, routes = _take_splits(_without_wrappers(routes))
    labelled = [_take_label(route, root_name) for route in routes]
    if _first_level_is_labels(routes, [entry for entry, _ in labelled], options):
        labelled = [
            (Entry("", route[0]), route[1:]) if route and not any(map(parse_label, route)) else found
            for route, found in zip(routes, labelled, strict=True)
        ]
    live_folders = {name for entry, rest in labelled if parse_label(entry.label or "") == LIVE for name in rest}
    labelled = [
        _take_attack_type(entry, rest, route, live_folders)
        for (entry, rest), route in zip(labelled, routes, strict=True)
    ]
    # What is left may be a person or a clip. Either way its files belong on one side of a carved split.
    groups = _without_wrappers([rest for _, rest in labelled])
    unsplit = _UNSPLIT if any(splits) else None
    entries = [
        entry._replace(
            split=split, subject=group[0] if group else None, fault=entry.fault if split else unsplit or entry.fault
        )
        for (entry, _), split, group in zip(labelled, splits, groups, strict=True)
    ]
    people = {entry.subject for entry in entries if parse_label(entry.label or "") == LIVE}
    return [_with_group(entry, route, people) for entry, route in zip(entries, routes, strict=True)]


def _without_wrappers(routes: list[Folders]) -> list[Folders]:
    """Drop leading folders such as `images`, which all files share."""
    while len(firsts := {route[:1] for route in routes}) == 1:
        name = "".join(firsts.pop())
        if not name or _is_label_or_split(name) or name in ("0", "1"):
            break
        routes = [route[1:] for route in routes]
    return routes


def _take_splits(routes: list[Folders]) -> tuple[list[str | None], list[Folders]]:
    levels = [next((level for level, name in enumerate(route) if parse_split(name)), None) for route in routes]
    if 0 in levels:
        # Beside `train`, a folder such as `unseen` is a split too.
        levels = [
            0 if level is None and route and not parse_label(route[0]) else level
            for route, level in zip(routes, levels, strict=True)
        ]
    pairs = list(zip(routes, levels, strict=True))
    return (
        [None if level is None else split_name(route[level]) for route, level in pairs],
        [route if level is None else route[:level] + route[level + 1 :] for route, level in pairs],
    )


def _take_label(route: Folders, root_name: str) -> tuple[Entry, Folders]:
    words = [name for name in route if parse_label(name)] or [name for name in [root_name] if parse_label(name)]
    rest = tuple(name for name in route if name not in words)
    meanings = {parse_label(word) for word in words}
    if len(meanings) > 1 and (LIVE in meanings or meanings >= set(FAMILIES)):
        fault = f"the folders {' and '.join(map(repr, words))} contradict each other. Rename one, or use a manifest."
        return Entry("", words[0], fault=fault), rest
    return Entry("", max(reversed(words), key=_precision, default=None)), rest


def _precision(word: str) -> tuple[bool, bool]:
    return parse_attack_type(word) is not None, parse_label(word) != ATTACK


def _first_level_is_labels(routes: Sequence[Folders], entries: Sequence[Entry], options: DataOptions) -> bool:
    """Tell whether to read names that we do not know, such as `0` or `good`, as labels."""
    firsts = {"".join(route[:1]).casefold() for route in routes}
    if options.live_label is not None and str(options.live_label).casefold() in firsts:
        return True
    if any(entry.label for entry in entries):
        return False
    return firsts <= {"0", "1"} or not (options.assume_live or options.allow_unlabelled)


def _take_attack_type(entry: Entry, rest: Folders, route: Folders, live_folders: set[str]) -> tuple[Entry, Folders]:
    """In `digital/stylegan/`, the second folder is the type, unless live files have one of that name too."""
    if entry.label is None or parse_label(entry.label) not in FAMILIES or parse_attack_type(entry.label):
        return entry, rest
    below = route[route.index(entry.label) + 1 :] if entry.label in route else route
    if below and below[0] in rest and below[0] not in live_folders:
        typed = entry._replace(attack_type=below[0], private=("attack_type",))
        return typed, tuple(name for name in rest if name != below[0])
    return entry, rest


def _with_group(entry: Entry, route: Folders, people: set[str | None]) -> Entry:
    """A folder that is read as a type may be a person or a clip, unless another folder clearly names the person."""
    if entry.attack_type is None:
        return entry
    names_person = entry.subject and entry.subject in (*people, *route[: route.index(entry.attack_type)])
    return entry if names_person else entry._replace(group=entry.attack_type)
