"""How often occlusion is flagged: on real fingers, on drawn occluders, and on faces that nothing occludes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import mien
import occluders
from comparison import create_parser, format_percent, load_london_people, print_table
from mien.videofile import read_video
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.clip_faces import HELD_OUT_FOLD
from mien_trainer.bundled.pedfe import list_clips

# Model-labelled frame ranges: fingers on the lower lip, fingers on the chin, and no hand near the face.
SIGNING_FRAMES = {
    "Fingers on the lips": {"eat": slice(19, 29)},
    "Fingers on the chin": {"thanks": slice(13, 21)},
    "The same signers, no hand": {"eat": slice(14), "thanks": slice(26, None), "sorry": slice(None)},
}
PEDFE_CLIP_STEP = 2


def track_faces(model: mien.Model, frames: Iterable[tuple[np.ndarray, float]]) -> list[list[mien.Face]]:
    stream = model.stream()
    return [stream.update(pixels, time_s) for pixels, time_s in frames]


def analyze_faces(model: mien.Model, faces: Iterable[AnnotatedFace]) -> list[list[mien.Face]]:
    return [model.analyze(face.pixels, [face.box]) for face in faces]


def analyze_conditions(
    model: mien.Model, data_directory: Path, tune: bool
) -> Iterator[tuple[str, list[list[mien.Face]]]]:
    """Yield the name of each condition, and the faces in each of its images."""
    signing = {
        name: track_faces(model, read_video(data_directory / f"videos/signing_{name}.mkv", grey=True))
        for name in ("eat", "thanks", "sorry")
    }
    for condition, ranges in SIGNING_FRAMES.items():
        yield (
            condition,
            [faces for name, frame_range in ranges.items() for faces in signing[name][frame_range]],
        )
    fronts = [photos["front", "neutral"] for photos in load_london_people(data_directory, tune)]
    for draw_occluder in occluders.OCCLUDERS:
        yield f"London, drawn: {draw_occluder.__name__}", analyze_faces(model, map(draw_occluder, fronts))
    for name in ("fairface", "ferplus"):
        faces = read_archive(data_directory, name, "tune" if tune else "val").faces
        yield f"{name}.zip", analyze_faces(model, faces)
    grid = (read_video(path, grey=True) for path in sorted(data_directory.glob("talking/grid_*.mp4")))
    yield "GRID", [faces for frames in grid for faces in track_faces(model, frames)]
    clips = [clip for clip in list_clips(data_directory) if (clip.fold != HELD_OUT_FOLD) == tune]
    pedfe = (zip(*clip.read_frames(), strict=True) for clip in clips[:: PEDFE_CLIP_STEP * (1 + 3 * tune)])
    yield "PEDFE", [faces for frames in pedfe for faces in track_faces(model, frames)]


def main() -> None:
    args = create_parser(__doc__, tune=True).parse_args()
    rows = []
    for condition, results in analyze_conditions(mien.load(args.model), args.data, args.tune):
        regions = [faces[0].covered for faces in results if faces]
        flagged = (format_percent([region in found for found in regions]) for region in ("mouth", "eyes"))
        rows.append([condition, len(results), len(regions), *flagged])
    print_table("Occlusion flags", ["Condition", "Images", "With a face", "Mouth, %", "Eyes, %"], rows)


if __name__ == "__main__":
    main()
