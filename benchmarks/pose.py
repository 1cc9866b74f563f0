"""Head pose: error and lag on synthetic heads, and jitter on still photographs with sensor noise.

python benchmarks/pose.py --data DATA
"""

from collections.abc import Iterator

import cv2
import numpy as np

import mien
from comparison import create_parser, load_london_people, print_table
from mien_trainer.render import EXPRESSIONS, Cue, Pose, Subject, draw_subject, film, load_kit

LIMITS_DEG = np.array([45, 30, 30])
FIRST_SEED = 900_000  # far from the heads that any model was trained on
NOISE_SIGMA = 5
POSES_PER_HEAD, TURN_S, FPS = 6, 1.0, 15


def measure_poses(model: mien.Model, subject: Subject, seed: int) -> Iterator[tuple[Pose, Pose]]:
    """True and estimated pose at the end of each turn, which is uniform over the range; NaN if lost."""
    rng = np.random.default_rng(seed)
    timeline = [Cue("neutral", 1 / FPS)]
    for angles in rng.uniform(-LIMITS_DEG, LIMITS_DEG, (POSES_PER_HEAD, 3)):
        label = rng.choice(list(EXPRESSIONS)) if rng.random() < 0.5 else "neutral"
        timeline.append(Cue(label, TURN_S, rng.uniform(0.3, 1), pose=Pose(*angles), onset_s=TURN_S))
    stream = model.stream()
    for index, frame in enumerate(film(subject, timeline, seed=seed, fps=FPS, size=(192, 192), sway_deg=0)):
        faces = stream.update(frame.image, frame.time_s)
        if index and index % round(TURN_S * FPS) == 0:
            estimated = [Pose(face.yaw_deg, face.pitch_deg, face.roll_deg) for face in faces]
            yield (
                Pose(frame.yaw_deg, frame.pitch_deg, frame.roll_deg),
                estimated[0] if estimated else Pose(*[np.nan] * 3),
            )


def measure_lag_frames(model: mien.Model, subject: Subject, seed: int) -> float:
    """Return how many frames late the yaw is halfway through a turn of 40° in 0.3 s; NaN if the face is lost."""
    timeline = [Cue("neutral", 0.7, pose=Pose(-20)), Cue("neutral", 0.6, pose=Pose(20), onset_s=0.3)]
    stream, yaws_deg = model.stream(), []
    for frame in film(subject, timeline, seed=seed, fps=30, size=(192, 192), sway_deg=0):
        faces = stream.update(frame.image, frame.time_s)
        yaws_deg.append((frame.yaw_deg, faces[0].yaw_deg if faces else np.nan))
    yaws = np.array(yaws_deg[15:])
    # The area between two step responses, each scaled to 0..1, is the delay between them.
    true_progress, estimated_progress = ((yaws - yaws[0]) / (yaws[-1] - yaws[0])).T
    return (true_progress - estimated_progress).sum()


def measure_jitter_deg(model: mien.Model, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the standard deviations of yaw, pitch and roll over 2 s at 30 fps, after the first half second."""
    stream, poses = model.stream(), []
    for index in range(75):
        frame = cv2.add(pixels, NOISE_SIGMA * rng.standard_normal(pixels.shape, np.float32), dtype=cv2.CV_8U)
        poses += [
            (face.yaw_deg, face.pitch_deg, face.roll_deg) for face in stream.update(frame, index / 30)[:1]
        ]
    return np.std(poses[15:], axis=0)


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--heads", type=int, default=30)
    args = options.parse_args()

    model, kit = mien.load(args.model), load_kit(args.data / "ict_facekit.npz")
    rng, photos = (
        np.random.default_rng(0),
        [person["front", "neutral"] for person in load_london_people(args.data, False)],
    )
    rows = []
    for scale in (1, 0.5):
        images = [
            cv2.resize(photo.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            for photo in photos
        ]
        jitter_deg = np.array([measure_jitter_deg(model, image, rng) for image in images])
        width_px = scale * np.mean([photo.box.w for photo in photos])
        rows.append(
            [f"{width_px:.0f} px", *(f"{angle.mean():.3f}° ({angle.max():.2f}°)" for angle in jitter_deg.T)]
        )
    title = f"Jitter on {len(photos)} London photographs with noise of σ {NOISE_SIGMA}: mean (worst)"
    print_table(title, ["Face", "Yaw", "Pitch", "Roll"], rows)

    subjects = {
        seed: draw_subject(kit, seed)
        for seed in range(FIRST_SEED, FIRST_SEED + (1 if args.smoke else args.heads))
    }
    lags = np.array([measure_lag_frames(model, subject, seed) for seed, subject in subjects.items()])
    tracked_lags = lags[np.isfinite(lags)]
    print(
        f"\nLag in a quick turn, in frames, on {len(tracked_lags)} of {len(lags)} synthetic heads: ", end=""
    )
    print(
        f"mean {tracked_lags.sum() / max(len(tracked_lags), 1):.2f}, worst {tracked_lags.max(initial=0):.2f}"
    )

    poses = np.array(
        [pair for seed, subject in subjects.items() for pair in measure_poses(model, subject, seed)]
    )
    true, estimated = poses[~np.isnan(poses[:, 1, 0])].transpose(1, 0, 2)
    rows = []
    for name, truth, estimate in zip(("Yaw", "Pitch", "Roll"), true.T, estimated.T, strict=True):
        if len(truth) > 1:
            error, (slope, bias) = np.abs(estimate - truth), np.polyfit(truth, estimate, 1)
            rows.append(
                [
                    name,
                    f"{error.mean():.1f}°",
                    f"{np.percentile(error, 95):.1f}°",
                    f"{bias:+.1f}°",
                    f"{slope:.2f}",
                ]
            )
    title = f"Synthetic heads turned to yaw ±45°, pitch and roll ±30°; tracked at {len(true)} of {len(poses)} poses"
    print_table(title, ["Angle", "Mean error", "95th percentile", "Bias", "Slope"], rows)


if __name__ == "__main__":
    main()
