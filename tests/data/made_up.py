"""Made-up pictures, videos and lists."""

import zlib
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from spl_uad_hf.labels import LABELS


def noise(seed: object, width: int = 48, height: int = 32) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(repr(seed).encode())).integers(0, 256, (height, width, 3), dtype=np.uint8)


def write_picture(path: Path, pixels: np.ndarray | None = None) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(path) if pixels is None else pixels).save(path)
    return path


def write_video(path: Path, frames: list[np.ndarray] | None = None) -> Path:
    frames = frames or [noise((path, index)) for index in range(2)]
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), codec, 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def write_files(root: Path, *paths: str) -> Path:
    for path in paths:
        (write_video if path.endswith((".avi", ".mov", ".mp4")) else write_picture)(root / path)
    return root


def write_text(path: Path, *lines: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def write_manifest(folder: Path, header: str, *rows: str, name: str = "manifest.csv") -> Path:
    """Write a manifest whose first column is the path, and the files that it names."""
    write_files(folder, *(row.partition(",")[0] for row in rows))
    return write_text(folder / name, header, *rows)


def labels_of(rows) -> list[str | None]:
    return [None if label is None else LABELS[label] for label in rows["label"]]


def count_labels(splits) -> dict[str, dict[str | None, int]]:
    return {name: dict(Counter(labels_of(rows))) for name, rows in splits.items()}


def describe(splits) -> dict[str, tuple]:
    """Map each path to its split, label, attack type and subject."""
    return {
        row["path"]: (name, label, row["attack_type"], row["subject"])
        for name, rows in splits.items()
        for row, label in zip(rows, labels_of(rows), strict=True)
    }
