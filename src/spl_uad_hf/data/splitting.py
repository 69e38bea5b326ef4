"""Carve a validation split that shares no subject, video, folder or picture with train."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from spl_uad_hf.data.face_cache import short_hash
from spl_uad_hf.labels import LIVE

_LINKS = ("digest", "subject", "video", "group")


class Stratum(NamedTuple):
    """Samples that should be shared out in proportion."""

    dataset: int
    label: str | None  # None for a file that is unlabelled or unreadable.
    source: str | None = None
    attack_type: str | None = None


class Candidate(NamedTuple):
    """A training sample, as the splitter sees it."""

    stratum: Stratum
    digest: str
    subject: str | None = None
    video: str | None = None
    group: str | None = None


@dataclass(eq=False, slots=True)
class _Group:
    """Samples that must stay on one side."""

    members: list[int]
    counts: Counter[Stratum]

    def labels(self, dataset: int) -> frozenset[str]:
        return frozenset(stratum.label for stratum in self.counts if stratum.label and stratum.dataset == dataset)


def carve(candidates: Sequence[Candidate], datasets: Collection[int], fraction: float) -> set[int]:
    """Return the indices that become validation, taken from `datasets` alone.

    The choice depends on the files' content, not on their order or on a seed.
    """
    if not candidates:
        return set()
    sides = _Sides(Counter(candidate.stratum for candidate in candidates), fraction)
    groups = [group for group in _group(candidates) if all(stratum.dataset in datasets for stratum in group.counts)]
    for dataset in sorted(datasets):
        for group in _cover_labels(dataset, groups, sides):
            sides.move(group)
    for group in groups:
        if group not in sides.moved and sides.cost(group) < 0 and sides.keeps_strata(group):
            sides.move(group)
    return {index for group in sides.moved for index in group.members}


@dataclass
class _Sides:
    total: Counter[Stratum]
    fraction: float
    taken: Counter[Stratum] = field(default_factory=Counter)
    moved: set[_Group] = field(default_factory=set)

    def move(self, group: _Group) -> None:
        self.moved.add(group)
        self.taken.update(group.counts)

    def cost(self, group: _Group) -> float:
        """How much further from the wanted shares a move would take validation. Below 0, it brings it closer."""
        return sum(
            count * (count + 2 * (self.taken[stratum] - self.fraction * self.total[stratum])) / self.total[stratum]
            for stratum, count in sorted(group.counts.items(), key=repr)
        )

    def keeps_strata(self, group: _Group) -> bool:
        return all(self.taken[stratum] + count < self.total[stratum] for stratum, count in group.counts.items())

    def keeps_labels(self, groups: Sequence[_Group]) -> bool:
        left = self.total - sum((group.counts for group in groups), self.taken)
        return {stratum[:2] for stratum in left} >= {stratum[:2] for stratum in self.total if stratum.label}


def _group(candidates: Sequence[Candidate]) -> list[_Group]:
    """Join the samples that share any of `_LINKS`, in an order that only looks random."""
    indices, partners = np.arange(len(candidates)), []
    for link in _LINKS:
        first: dict[str, int] = {}
        values = (getattr(candidate, link) for candidate in candidates)
        partners += [
            first.setdefault(value.casefold(), index) if value else index for index, value in enumerate(values)
        ]
    links = coo_array(
        (np.ones(len(partners)), (np.tile(indices, len(_LINKS)), partners)), shape=(len(indices), len(indices))
    )
    count, components = connected_components(links, directed=False)
    groups = [_Group([], Counter()) for _ in range(count)]
    for index, component in enumerate(components):
        groups[component].members.append(index)
        groups[component].counts[candidates[index].stratum] += 1
    return sorted(groups, key=lambda group: short_hash(min(candidates[index].digest for index in group.members)))


def _cover_labels(dataset: int, groups: Sequence[_Group], sides: _Sides) -> tuple[_Group, ...]:
    """Choose the few groups that put most of a dataset's labels on both sides, live and an attack above all.

    Four labels make at most fifteen kinds of group, so every choice of kinds can be tried.
    """
    kinds = defaultdict(list)
    for group in groups:
        if group not in sides.moved and (labels := group.labels(dataset)):
            kinds[labels].append(group)
    # Of each kind, the first that does not overshoot, or else the one that overshoots least.
    picks = [
        min(alike, key=lambda group: (not sides.keeps_strata(group), max(sides.cost(group), 0)))
        for alike in kinds.values()
    ]
    present = {stratum.label for stratum in sides.taken if stratum.label and stratum.dataset == dataset}

    def merit(choice: tuple[_Group, ...]) -> tuple[bool, int, int, float]:
        labels = present.union(*(group.labels(dataset) for group in choice))
        return LIVE in labels and len(labels) > 1, len(labels), -len(choice), -sum(map(sides.cost, choice))

    most = len(frozenset().union(*kinds))
    choices = (choice for size in range(most + 1) for choice in itertools.combinations(picks, size))
    return max(filter(sides.keeps_labels, choices), key=merit)
