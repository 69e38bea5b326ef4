"""Judge one face with the starter: `python examples/demo.py [PICTURE]`. By default, scikit-image's astronaut."""

import sys

from skimage import data

from spl_uad_hf import Detector

picture = sys.argv[1] if len(sys.argv) > 1 else data.astronaut()
prediction = Detector.from_pretrained().predict(picture)

print(f"{prediction.path or 'The astronaut from scikit-image'}: {prediction.verdict}")
if prediction.reason:
    print(f"  reason: {prediction.reason}")
for face in prediction.faces:
    print(
        f"  face at {tuple(face.box)}: attack score {face.attack_score:.3f} against a threshold of "
        f"{prediction.threshold} (physical {face.physical_score:.3f}, digital {face.digital_score:.3f})"
    )
if not prediction.path and prediction.verdict == "attack":
    print(
        "That is a real photograph, so the starter is wrong here: see the README's limits. Try IMAGE=your_photo.jpg."
    )
if prediction.error:
    sys.exit(prediction.error)
