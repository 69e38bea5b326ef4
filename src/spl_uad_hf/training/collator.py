"""Batches for transformers' `Trainer`, or for a loop of your own."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import BatchFeature

from spl_uad_hf.data.rows import Row, read_frame
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import FAMILIES, LABELS, LIVE, UNKNOWN_FAMILY
from spl_uad_hf.model.image_processing import SPLUADImageProcessor


@dataclass
class SPLUADCollator:
    """Turns rows of `load_faces` into the model's inputs. A video gives its first frame.

    Of a picture's faces, the model takes the worst, so a live person who holds a photo is not taught as the attack.
    """

    processor: SPLUADImageProcessor

    @staticmethod
    def has_face(row: Row) -> bool:
        """Tell whether a row can be in a batch: it is readable, and its face was found or has a listed box."""
        return not row["error"] and bool(row["face_found"] or row["box_listed"])

    def __call__(self, rows: Sequence[Row]) -> BatchFeature:
        if "frames" not in rows[0]:
            raise DataError(
                "The collator needs whole rows of load_faces. Give TrainingArguments remove_unused_columns=False."
            )
        if faceless := [row["path"] for row in rows if not self.has_face(row)]:
            raise DataError(
                f"{faceless[0]!r} is unreadable or shows no face. Leave such rows out: rows.filter(collator.has_face)."
            )
        inputs = self.processor.crop_faces(read_frame(row, 0) for row in rows)
        labels = [LABELS[row["label"]] for row in rows]
        inputs["labels"] = [int(label != LIVE) for label in labels]
        inputs["families"] = [FAMILIES.index(label) if label in FAMILIES else UNKNOWN_FAMILY for label in labels]
        return inputs.convert_to_tensors("pt")
