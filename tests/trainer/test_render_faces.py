"""Animation and sequence rendering, on a toy kit."""

from pathlib import Path

import numpy as np
import pytest

import mien_device
from mien.errors import InputError
from mien_trainer.render import SHAPES, Cue, Lamp, Pose, demo, draw_subject, film, kit, load_kit
from mien_trainer.render.animation import Animation
from mien_trainer.render.style import sample_style
from toy_kit import build_kit_arrays, build_toy_rig

STYLE = sample_style(np.random.default_rng(0))
JAW, EYELID = SHAPES.index("jawOpen"), SHAPES.index("eyeBlink_L")


@pytest.fixture(scope="module")
def rig():
    return build_toy_rig()


def build_animation(*script, **options):
    return Animation(STYLE, script, np.random.default_rng(0), **options)


def test_label_intensity_and_pose_are_interpolated_over_the_onset():
    animation = build_animation(
        Cue("neutral", 1), Cue("surprise", 1, 0.8, pose=Pose(30)), Cue("neutral", 1), sway_deg=0
    )
    states = [animation.compute_state(time_s) for time_s in (0.5, 1.1, 1.3, 1.9, 2.1, 2.9)]
    assert [state.label for state in states] == [
        "neutral",
        "neutral",
        "surprise",
        "surprise",
        "surprise",
        "neutral",
    ]
    assert [state.intensity for state in states] == pytest.approx([0, 0.125, 0.675, 0.8, 0.675, 0])
    assert [state.pose.yaw_deg for state in states] == pytest.approx(
        [state.intensity / 0.8 * 30 for state in states]
    )
    assert states[3].weights[JAW] == pytest.approx(0.8 * STYLE.expression_weights["surprise"][JAW])


def test_speech_moves_the_jaw_and_blinks_close_the_eyes():
    def compute_weights(speech, blinks):
        animation = build_animation(Cue("neutral", 10, speech=speech), blinks=blinks)
        return np.array([animation.compute_state(time_s).weights for time_s in np.arange(0, 10, 1 / 30)])

    static, speaking = compute_weights(speech=False, blinks=False), compute_weights(speech=True, blinks=True)
    assert static[:, JAW].std() == 0 and speaking[:, JAW].std() > 0.04
    assert static[:, EYELID].max() < 0.4 and speaking[:, EYELID].max() == pytest.approx(1)


def test_speech_amplitude_varies_between_subjects():
    jaw_weights = [
        sample_style(np.random.default_rng(seed)).speech.viseme_weights[:, JAW].max() for seed in range(20)
    ]
    assert max(jaw_weights) > 2 * min(jaw_weights)


def test_cue_sets_gaze_and_blendshape_weights():
    down = build_animation(Cue("neutral", 1, gaze_deg=(0, -25)), blinks=False).compute_state(0.5)
    assert down.iris_offset_cm[1] < -0.4 and down.weights[SHAPES.index("eyeLookDown_R")] > 0.5
    wink = (
        build_animation(Cue("neutral", 1, shapes={"eyeBlink_L": 1}), blinks=False).compute_state(0.5).weights
    )
    assert wink[EYELID] > 0.95 and wink[SHAPES.index("eyeBlink_R")] < 0.3
    with pytest.raises(InputError, match="eyeBlink_L"):
        Cue("neutral", 1, shapes={"wink": 1})


def test_unknown_label_is_rejected():
    with pytest.raises(InputError, match="happiness"):
        Cue("happy", 1)


def test_frames_depend_on_seeds_and_not_on_frame_rate(rig):
    def render_frames(subject_seed, seed, fps):
        script = Cue("neutral", 0.5), Cue("surprise", 1, speech=True)
        return list(
            film(
                draw_subject(rig, subject_seed),
                script,
                seed=seed,
                fps=fps,
                size=(64, 48),
                face_px=25,
                noise=0,
            )
        )

    slow, fast = render_frames(1, 1, 2), render_frames(1, 1, 4)
    assert [frame.image.shape for frame in slow] == [(48, 64)] * 3
    np.testing.assert_array_equal([frame.image for frame in slow], [frame.image for frame in fast[::2]])
    assert (slow[0].image != render_frames(2, 1, 2)[0].image).any()
    assert (slow[0].image != render_frames(1, 2, 2)[0].image).any()


def test_true_landmarks_follow_pose_and_jaw(rig):
    script = Cue("neutral", 1), Cue("neutral", 2, pose=Pose(30)), Cue("surprise", 2)
    neutral, _, turned, _, jaw_open = film(draw_subject(rig, 0), script, fps=1, colour=True, sway_deg=0)
    assert neutral.image.shape == (160, 160, 3) and neutral.landmarks.shape == (68, 2)
    assert turned.yaw_deg == 30 and (turned.landmarks - neutral.landmarks)[:, 0].mean() > 10
    assert (jaw_open.landmarks - neutral.landmarks)[:, 1].max() > 3


def test_lamp_lights_the_near_side_only_during_its_cue(rig):
    def render_images(lamp):
        script = Cue("neutral", 1), Cue("neutral", 2, lamp=lamp), Cue("neutral", 2)
        return np.array([frame.image for frame in film(draw_subject(rig, 0), script, fps=1)], int)

    control = render_images(None)
    difference = render_images(Lamp(yaw_deg=90, exposure=1)) - control
    assert not difference[[0, 4]].any()
    assert difference[2, 60:100, 100:120].mean() > 10 and not difference[2, 60:100, 40:60].any()
    assert (render_images(Lamp(intensity=0, exposure=0.5)) - control)[2, 60:100, 60:100].mean() < -10


@pytest.mark.parametrize("name", ["yaw_deg", "pitch_deg", "intensity", "exposure"])
def test_non_finite_lamp_parameter_is_rejected(name):
    with pytest.raises(InputError, match=f"{name} is nan"):
        Lamp(**{name: np.nan})


@pytest.mark.parametrize(
    ("pose", "gaze_deg", "expected_eye_signs"),
    [
        (Pose(), (20, -10), (1, -1)),
        (Pose(25, -15), (0, 0), (-1, 1)),
        (Pose(roll_deg=30), (20, 0), (1, 1)),
    ],
)
def test_exact_gaze_is_relative_to_the_camera(rig, pose, gaze_deg, expected_eye_signs):
    cue = Cue("neutral", 1, pose=pose, gaze_deg=gaze_deg)
    frame = next(film(draw_subject(rig, 0), [cue], exact_gaze=True))
    assert (frame.gaze_yaw_deg, frame.gaze_pitch_deg) == pytest.approx(gaze_deg, abs=1e-3)
    iris_offset_cm = build_animation(cue, exact_gaze=True).compute_state(0).iris_offset_cm
    assert tuple(np.sign(iris_offset_cm)) == expected_eye_signs


def test_true_gaze_is_head_pose_plus_eye_rotation():
    cue = Cue("neutral", 1, pose=Pose(30), gaze_deg=(20, 0))
    state = build_animation(cue, sway_deg=0).compute_state(0.5)
    assert state.gaze_deg == pytest.approx(state.iris_offset_cm / 0.022 + (30, 0), abs=0.01)


def test_published_directory_and_npz_give_the_same_rig(rig, tmp_path, monkeypatch):
    arrays = build_kit_arrays()
    monkeypatch.setattr(kit, "IDENTITY_MODE_COUNT", 2)
    monkeypatch.setattr(kit, "LANDMARK_VERTICES", arrays["landmark_vertices"])
    directory = tmp_path / "FaceXModel"
    directory.mkdir()
    names = ["generic_neutral_mesh", "identity000", "identity001", *arrays["expression_names"]]
    faces = "".join(f"f {a}/1 {b}/2 {c}/3\n" for a, b, c in arrays["triangles"] + 1)
    for name, offsets in zip(names, [0, *arrays["identity"], *arrays["expression"]], strict=True):
        vertices = "v %r %r %r\n" * kit.VERTEX_COUNT % (*(arrays["neutral"] + offsets).ravel().tolist(),)
        (directory / f"{name}.obj").write_text(
            f"{vertices}v 0 0 0\nvt 0 0\n{faces}f 1 2 {kit.VERTEX_COUNT + 1}\n"
        )
    assert kit.is_kit(tmp_path)
    loaded = load_kit(tmp_path)
    for field_name in "neutral", "triangles", "identities", "expressions":
        np.testing.assert_allclose(
            getattr(loaded, field_name), getattr(rig, field_name), atol=1e-6 if field_name == "neutral" else 1
        )


def test_corrupt_kit_is_rejected(tmp_path):
    np.savez(tmp_path / "incomplete.npz", neutral=np.zeros((3, 3)))
    (tmp_path / "corrupt.npz").write_text("corrupt")
    for name in "incomplete.npz", "corrupt.npz":
        with pytest.raises(InputError, match="incomplete or corrupt"):
            load_kit(tmp_path / name)


def test_demo_clip_has_the_duration_of_its_script():
    av = pytest.importorskip("av")
    with av.open(Path(mien_device.__file__).with_name("demo.mp4")) as video:
        assert video.streams.video[0].frames == round(demo.FPS * sum(cue.duration_s for cue in demo.SCRIPT))
    labels = [demo.get_label_at(time_s) for time_s in (0, 1.6, 1.8, 99)]
    assert labels == ["neutral", "neutral", "happiness", "neutral"]
