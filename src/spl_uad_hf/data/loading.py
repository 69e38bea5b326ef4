"""`load_faces` and `load_split`: from whatever the user has to rows of one shape."""

import dataclasses
import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from datasets import Dataset, DatasetDict

from spl_uad_hf.data.builder import FINDINGS, FaceBuilder
from spl_uad_hf.data.face_cache import Sample, cache_folder, prepare
from spl_uad_hf.data.layouts.base import has_video_suffix
from spl_uad_hf.data.listing import Entry, Listing, Problem, label_entries
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.readers import Data, list_data
from spl_uad_hf.data.readers.roboflow import original_of
from spl_uad_hf.data.regions import separate_faces
from spl_uad_hf.data.selection import draw
from spl_uad_hf.data.splitting import Candidate, Stratum, carve
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import LIVE, TEST, TRAIN, VALIDATION, split_name

ALL = "all"
_LOADED = {"path", "label", "private", "digest", "file", *FINDINGS}

logger = logging.getLogger(__name__)


def load_faces(
    data: Data, options: DataOptions | None = None, *, splits: Sequence[str] | None = None, **option_overrides: Any
) -> DatasetDict:
    """Load a dataset, or a mix of several, with its faces found.

    Data with no split is `train`. Where a dataset has no validation split, one is carved from its train split;
    where that cannot be done, `validation` is left out. An unreadable file stays, as a row with an `error`.

    Args:
        data: A manifest, a folder, a Parquet file, a Hub id, a `Dataset`, a `DatasetDict`, or a list of them.
        options: How to read it.
        splits: Prepare only these. By default, every split that has labels.
        **option_overrides: Fields of `DataOptions`, such as `live_label=1`.
    """
    options = dataclasses.replace(options or DataOptions(), **option_overrides)
    wanted = (
        None if splits is None else [split_name(name) for name in ([splits] if isinstance(splits, str) else splits)]
    )
    return _load_splits(_list_aloud(data, options), wanted, options)


def load_split(data: Data, split: str | None = None, options: DataOptions | None = None) -> Dataset:
    """Load the rows to evaluate or calibrate on.

    Args:
        data: As for `load_faces`.
        split: A split of `load_faces`; or "all", for everything as listed; or None, for each dataset's `test`
            split, or the whole of it where it has no splits.
        options: How to read it.
    """
    options = options or DataOptions()
    listings = _list_aloud(data, options)
    name = None if split is None else split_name(split)
    if name is None or name == ALL:
        chosen = [_default_split(each, options) if name is None else _all_splits(each, options) for each in listings]
        return _build(ALL, _list_samples(listings, chosen, options), options)
    for listing in listings:
        if name != VALIDATION and name not in _usable_splits(listing, options):
            raise _no_such_split([listing], name, options)
    loaded = _load_splits(listings, [name], options)
    if name not in loaded:
        raise _no_such_split(listings, name, options)
    return loaded[name]


def load_training_splits(data: Data, options: DataOptions, *, whole_folders: bool = True) -> DatasetDict:
    """Load `train` and `validation`. Runs of formats 1 and 2 began without `whole_folders`, and must go on so."""
    is_whole = not (options.exclude or options.max_samples)
    if is_whole and isinstance(data, DatasetDict) and all(set(rows.column_names) >= _LOADED for rows in data.values()):
        return DatasetDict({name: data[name] for name in (TRAIN, VALIDATION) if name in data})
    listings = _list_aloud(data, options)
    for listing in [] if whole_folders else listings:
        listing.entries = [
            entry._replace(group=None, video=None if entry.video == original_of(entry.path) else entry.video)
            for entry in listing.entries
        ]
    return _load_splits(listings, [TRAIN, VALIDATION], options)


def load_as_listed(data: Data, options: DataOptions) -> tuple[str, DatasetDict, list[Problem]]:
    """Return the layout's name, the data's own splits with nothing carved, and what the readers have left out."""
    listings = list_data(data, options)
    samples = _list_samples(listings, [_usable_splits(listing, options) for listing in listings], options)
    by_split = _by_split(samples)
    layout = " + ".join(listing.layout for listing in listings)
    splits = DatasetDict({name: _build(name, by_split[name], options) for name in _in_order(list(by_split))})
    return layout, splits, [note for listing in listings for note in listing.notes]


def _list_aloud(data: Data, options: DataOptions) -> list[Listing]:
    listings = list_data(data, options)
    for listing in listings:
        for note in listing.notes:
            logger.warning("%s: %s", listing.origin, note.message)
    return listings


def _load_splits(listings: list[Listing], wanted: list[str] | None, options: DataOptions) -> DatasetDict:
    offered = [_usable_splits(listing, options) if wanted else _all_splits(listing, options) for listing in listings]
    names = list(dict.fromkeys(name for splits in offered for name in splits))
    for name in wanted or []:
        if name not in names and name != VALIDATION:
            raise _no_such_split(listings, name, options)
    wanted = _in_order([*names, VALIDATION]) if wanted is None else wanted
    lacking = {number for number, splits in enumerate(offered) if TRAIN in splits and VALIDATION not in splits}
    carving = bool(lacking and options.validation_fraction and {TRAIN, VALIDATION} & set(wanted))
    needed = [*wanted, TRAIN] if carving else wanted
    chosen = [[name for name in splits if name in needed] for splits in offered]
    for listing, splits in zip(listings, chosen, strict=True):
        if not splits and len(listings) > 1:
            logger.warning("%s is left out: it has no %s split.", listing.origin, " or ".join(wanted))
    by_split = _by_split(_list_samples(listings, chosen, options))
    if carving:
        # Before --max_samples, or a sample of validation would hold what a run on all of the data has trained on.
        by_split[TRAIN] = _prepare(by_split[TRAIN], options, find_faces=options.max_samples is None)
        taken = _choose_validation(by_split[TRAIN], listings, lacking, options, stands_alone=VALIDATION not in names)
        by_split[VALIDATION] += [by_split[TRAIN][index] for index in sorted(taken)]
        by_split[TRAIN] = [sample for index, sample in enumerate(by_split[TRAIN]) if index not in taken]
    return DatasetDict({name: _build(name, by_split[name], options) for name in wanted if by_split[name]})


def _list_samples(listings: list[Listing], chosen: list[list[str]], options: DataOptions) -> list[Sample]:
    # Every list is checked before the first face is looked for.
    selections = [
        _select(listing, splits, options, mixed=len(listings) > 1)
        for listing, splits in zip(listings, chosen, strict=True)
    ]
    return [Sample(listing, entry) for listing, entries in zip(listings, selections, strict=True) for entry in entries]


def _prepare(samples: list[Sample], options: DataOptions, find_faces: bool = True) -> list[Sample]:
    """Examine the samples that have not been yet."""
    prepared: list[Sample] = []
    for (_, is_done), run in itertools.groupby(samples, lambda sample: (id(sample.listing), bool(sample.findings))):
        alike = list(run)
        entries = [sample.entry for sample in alike]
        prepared += alike if is_done else prepare(alike[0].listing, entries, options, find_faces=find_faces)
    return prepared


def _choose_validation(
    train: list[Sample], listings: list[Listing], lacking: set[int], options: DataOptions, stands_alone: bool
) -> set[int]:
    numbers = {listing.name: number for number, listing in enumerate(listings)}
    candidates = [_candidate(sample, numbers[sample.listing.name]) for sample in train]
    taken = carve(candidates, lacking, options.validation_fraction)
    labels = {candidates[index].stratum.label for index in taken}
    if stands_alone and (LIVE not in labels or not labels - {LIVE, None}):
        logger.info(
            "No validation split is carved: it needs live faces and attacks from subjects that train can spare."
        )
        return set()
    return taken


def _candidate(sample: Sample, dataset: int) -> Candidate:
    entry = sample.entry
    attack_type = None if entry.group else entry.attack_type  # A type that stays whole cannot be shared out.
    stratum = Stratum(dataset, entry.label if sample.digest else None, entry.source, attack_type)
    return Candidate(stratum, sample.digest or entry.path, entry.subject, entry.video, entry.group)


def _default_split(listing: Listing, options: DataOptions) -> list[str]:
    if TEST in _usable_splits(listing, options):
        return [TEST]
    if not any(entry.split for entry in listing.entries):
        return [TRAIN]
    raise _no_such_split([listing], TEST, options)


def _all_splits(listing: Listing, options: DataOptions) -> list[str]:
    usable = _usable_splits(listing, options)
    for name in sorted({_split_of(entry) for entry in listing.entries} - set(usable)):
        logger.warning("%s: the split %r has no labels, and is left out.", listing.origin, name)
    return usable


def _no_such_split(listings: list[Listing], name: str, options: DataOptions) -> DataError:
    origins = " + ".join(listing.origin for listing in listings)
    listed = {entry.split for listing in listings for entry in listing.entries}
    if listed == {None}:
        return DataError(f"{origins} has no splits, so none is {name!r}. To use the whole of it, give --split all.")
    usable = _in_order([split for listing in listings for split in _usable_splits(listing, options)])
    cause = f"has no labels in its {name!r} split" if name in listed else f"has no {name!r} split"
    fix = "Training needs one named train." if name == TRAIN else "Choose one with --split, or give --split all."
    return DataError(f"{origins} {cause}. It offers {', '.join(map(repr, usable))}. {fix}")


def _by_split(samples: list[Sample]) -> dict[str, list[Sample]]:
    by_split = defaultdict(list)
    for sample in samples:
        by_split[_split_of(sample.entry)].append(sample)
    return by_split


def _in_order(names: list[str]) -> list[str]:
    return list(dict.fromkeys([name for name in (TRAIN, VALIDATION, TEST) if name in names] + names))


def _build(name: str, samples: list[Sample], options: DataOptions) -> Dataset:
    samples = _prepare(draw(samples, options.max_samples, name), options)
    return FaceBuilder(name, samples, cache_folder(options) / "splits").build()


def _split_of(entry: Entry) -> str:
    return entry.split or TRAIN


def _usable_splits(listing: Listing, options: DataOptions) -> list[str]:
    """Return the splits in the order of the list, without those that have no labels and so cannot be used."""
    splits = list(dict.fromkeys(map(_split_of, listing.entries)))
    if options.assume_live or options.allow_unlabelled:
        return splits
    labelled = {_split_of(entry) for entry in listing.entries if entry.label is not None or entry.fault}
    # Where nothing has a label, `_select` says so.
    return [split for split in splits if split in labelled] or splits


def _select(listing: Listing, splits: Collection[str], options: DataOptions, mixed: bool) -> list[Entry]:
    """Return the entries of some splits, in the order of the list. Faults in other splits do not matter."""
    entries = [entry for entry in listing.entries if _split_of(entry) in splits]
    _refuse(listing, [entry for entry in entries if entry.fault])
    _refuse(listing, [entry for entry in entries if not _is_unicode(entry.path)], "the name is not UTF-8. Rename it.")
    entries = label_entries(listing, entries)
    if options.assume_live:
        attacks = [entry for entry in entries if entry.label not in (LIVE, None) or entry.attack_type]
        _refuse(listing, attacks, "it is labelled as an attack, but only live faces may be given here. Leave it out.")
        entries = [entry._replace(label=LIVE) for entry in entries]
    elif not options.allow_unlabelled:
        fix = "Put it in a folder named" if listing.layout == "folders" else "Label it"
        unlabelled = [entry for entry in entries if entry.label is None]
        _refuse(listing, unlabelled, f"it has no label. {fix} live, physical, digital or attack, or --exclude it.")
    entries = separate_faces([_name_video(entry) for entry in entries])
    return [_qualify(entry, listing.name) for entry in entries] if mixed else entries


def _refuse(listing: Listing, faulty: Sequence[Entry], cause: str | None = None) -> None:
    if faulty:
        others = f" ({len(faulty) - 1:,} more cannot be used either.)" if len(faulty) > 1 else ""
        raise DataError(f"{listing.place(faulty[0])}: {cause or faulty[0].fault}{others}")


def _is_unicode(path: str) -> bool:
    return path.isascii() or path.encode(errors="replace").decode() == path


def _name_video(entry: Entry) -> Entry:
    is_own_recording = entry.video is None and has_video_suffix(entry.path)
    return entry._replace(video=entry.path) if is_own_recording else entry


def _qualify(entry: Entry, name: str) -> Entry:
    """Keep one dataset's subject "1" apart from another's."""
    return entry._replace(
        subject=entry.subject and f"{name}/{entry.subject}",
        video=entry.video and f"{name}/{entry.video}",
        group=entry.group and f"{name}/{entry.group}",
        source=entry.source or name,
        private=entry.private if entry.source else (*entry.private, "source"),
    )
