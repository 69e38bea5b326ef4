"""Sentences that describe each class, at the granularity of family, group and type."""

from pathlib import Path

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.labels import FAMILIES, LIVE
from spl_uad_hf.storage import read_yaml

# Family, then class, then sentences. Both families have the class `live`.
Descriptions = dict[str, dict[str, list[str]]]


_BUILT_IN = Path(__file__).with_name("descriptions.yaml")


def load_descriptions(path: str | Path | None = None) -> Descriptions:
    """Read a descriptions file, by default the package's own."""
    path = path or _BUILT_IN
    try:
        tree = read_yaml(Path(path))
        live = _sentences(tree[LIVE]["sentences"])
        return {family: {LIVE: live, **_types(tree[family])} for family in FAMILIES}
    except KeyError as error:
        raise SettingsError(f"{path} lacks the key {error}. Give it the shape of {_BUILT_IN}.") from error
    except (TypeError, AttributeError) as error:
        raise SettingsError(
            f"{path} is not a descriptions file: {error}. Give it the shape of {_BUILT_IN}."
        ) from error


def attack_types(descriptions: Descriptions, family: str) -> list[str]:
    """Return a family's types in the model's order, which is sorted because saved configs sort their keys."""
    return sorted(set(descriptions[family]) - {LIVE})


def _types(family: dict) -> dict[str, list[str]]:
    types: dict[str, list[str]] = {}
    for group in family["groups"].values():
        for key, own in group["types"].items():
            name = str(key).strip().casefold()  # As the data's types are.
            if name == LIVE or name in types:
                raise TypeError(f"the class {name!r} is described twice")
            types[name] = _sentences(family["sentences"]) + _sentences(group["sentences"]) + _sentences(own)
    if not types:
        raise TypeError("a family has no type")
    return types


def _sentences(value: object) -> list[str]:
    if not (isinstance(value, list) and value and all(isinstance(item, str) and item.strip() for item in value)):
        raise TypeError(f"expected a list of sentences, found {value!r}")
    return value
