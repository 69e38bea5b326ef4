"""Use part of the data: `--exclude` and `--max_samples`."""

import fnmatch
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from spl_uad_hf.data.face_cache import Sample, short_hash
from spl_uad_hf.data.listing import Listing
from spl_uad_hf.errors import SettingsError

_NAMES_IN_A_MESSAGE = 40

logger = logging.getLogger(__name__)


def _path_matcher(pattern: str) -> Callable[[str], bool]:
    """Return a test for listed paths that are this file or lie in this folder. `*` stands for any text."""
    pattern = pattern.replace("\\", "/").removeprefix("./").rstrip("/").replace("[", "[[]")
    expression = re.compile(f"{fnmatch.translate(pattern)}|{fnmatch.translate(f'{pattern}/*')}", re.IGNORECASE)
    return lambda path: bool(expression.match(path.replace("\\", "/").removeprefix("./")))


def wanted_paths(paths: list[str], names: Sequence[str]) -> tuple[list[str], Counter[str]]:
    """Return a folder's files without those that `names` match, and how many each has matched."""
    matched = {name: set(filter(_path_matcher(name), paths)) for name in names}
    unwanted = set().union(*matched.values())
    if len(unwanted) == len(paths):
        return paths, Counter()  # The dataset may be one of several, and `without_excluded` drops it.
    return [path for path in paths if path not in unwanted], Counter({name: len(matched[name]) for name in names})


def without_excluded(listings: list[Listing], names: Sequence[str]) -> list[Listing]:
    """Take out the entries of these sources, paths or classes of boxes. A name that matches nothing is a mistake."""
    if not names:
        return listings
    sources = sorted({entry.source or listing.name for listing in listings for entry in listing.entries})
    left_out: set[tuple[int, int]] = set()
    for name in names:
        is_below = _path_matcher(name)
        found = {
            (number, index)
            for number, listing in enumerate(listings)
            for index, entry in enumerate(listing.entries)
            if is_below(entry.path)
            or name.casefold() in ((entry.source or listing.name).casefold(), (entry.class_name or "").casefold())
        }
        if not (count := len(found) or sum(listing.excluded[name] for listing in listings)):
            raise SettingsError(
                f"--exclude {name!r} matches no source, and no path as the data lists it. "
                f"The sources are {', '.join(map(repr, sources[:_NAMES_IN_A_MESSAGE]))}. Repeat the option for each."
            )
        logger.info("--exclude %r leaves out %s sample(s).", name, f"{count:,}")
        left_out |= found
    for number, listing in enumerate(listings):
        listing.entries = [entry for index, entry in enumerate(listing.entries) if (number, index) not in left_out]
    if kept := [listing for listing in listings if listing.entries]:
        return kept
    raise SettingsError("--exclude leaves no data.")


def draw(samples: list[Sample], size: int | None, split: str) -> list[Sample]:
    """Return at most `size` samples, in their order: one of each source, label and type, and the rest in proportion.

    The choice depends on the listed paths, not on their order or a seed. A larger size keeps all of a smaller one.
    """
    if size is None or len(samples) <= size:
        return samples
    strata = defaultdict(list)
    for index, (listing, entry, *_) in enumerate(samples):
        attack_type = None if entry.group else entry.attack_type  # It may be a person or a clip.
        strata[entry.label or "", entry.source or listing.name, attack_type or ""].append(index)
    turns: list[tuple[float, int, int]] = []
    seen = Counter[str]()
    for rank, stratum in enumerate(sorted(strata, key=lambda stratum: (-len(strata[stratum]), stratum))):
        members = sorted(strata[stratum], key=lambda index: short_hash(samples[index].entry.path))
        # Where even one of each is too many, the labels take turns.
        turns.append((seen[stratum[0]] - len(strata), rank, members[0]))
        turns += [((place + 0.5) / len(members), rank, members[place]) for place in range(1, len(members))]
        seen[stratum[0]] += 1
    logger.info("--max_samples takes %s of the %s samples in %r.", f"{size:,}", f"{len(samples):,}", split)
    return [samples[index] for index in sorted(index for *_, index in sorted(turns)[:size])]
