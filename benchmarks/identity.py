"""Whether a face keeps its id through PEDFE's expressions, and whether the next person in its position inherits it."""

from itertools import permutations

import numpy as np

import mien
from comparison import create_parser, format_percent, load_london_people, print_table
from mien_trainer.augmentation import AnnotatedFace, add_gaussian_noise, transform_face
from mien_trainer.bundled.clip_faces import HELD_OUT_FOLD
from mien_trainer.bundled.pedfe import PedfeClip, list_clips

IMAGE_SIDE, FACE_WIDTH_PX, NOISE_SIGMA = 200, 100, 2.5
FPS, FRAMES_PER_PHOTO = 30, 4


def measure_clip(model: mien.Model, clip: PedfeClip) -> tuple[int, float]:
    """Return the number of ids, and the fraction of frames with a face."""
    stream = model.stream()
    results = [stream.update(pixels, time_s) for pixels, time_s in zip(*clip.read_frames(), strict=True)]
    return len({face.id for faces in results for face in faces}), float(np.mean(list(map(bool, results))))


def centre_face(face: AnnotatedFace) -> np.ndarray:
    x, y, width, height = face.box
    zoom = FACE_WIDTH_PX / width
    shift = IMAGE_SIDE / 2 - zoom * np.array((x + width / 2, y + height / 2))
    return transform_face(face, np.column_stack((zoom * np.eye(2), shift)), (IMAGE_SIDE, IMAGE_SIDE)).pixels


def is_id_carried_over(
    model: mien.Model, first: np.ndarray, second: np.ndarray, rng: np.random.Generator
) -> bool:
    """Return True if a face in the image `second` gets the id of the face in `first`, after a cut."""
    stream, ids = model.stream(), (set(), set())
    for index in range(2 * FRAMES_PER_PHOTO):
        pixels = add_gaussian_noise((first, second)[index // FRAMES_PER_PHOTO], NOISE_SIGMA, rng)
        ids[index // FRAMES_PER_PHOTO].update(face.id for face in stream.update(pixels, index / FPS))
    return bool(ids[0] & ids[1])


def main() -> None:
    args = create_parser(__doc__, tune=True).parse_args()
    model, rng = mien.load(args.model), np.random.default_rng(0)
    clips = [clip for clip in list_clips(args.data) if (clip.fold != HELD_OUT_FOLD) == args.tune]
    id_counts, face_fractions = np.transpose([measure_clip(model, clip) for clip in clips])
    neutral, smiling = (
        [centre_face(photos["front", label]) for photos in load_london_people(args.data, args.tune)]
        for label in ("neutral", "happiness")
    )
    outcomes = {
        "PEDFE clips with one id": id_counts == 1,
        "PEDFE clips with a face in 95% of frames": face_fractions >= 0.95,
        "London: the id is kept after a cut to a smile": [
            is_id_carried_over(model, *pair, rng) for pair in zip(neutral, smiling, strict=True)
        ],
        "London: another person inherits the id": [
            is_id_carried_over(model, *pair, rng) for pair in permutations(neutral, 2)
        ],
    }
    rows = (
        [name, f"{sum(values)} of {len(values)}", format_percent(values)] for name, values in outcomes.items()
    )
    print_table("Identity", ["Outcome", "Count", "%"], rows)


if __name__ == "__main__":
    main()
