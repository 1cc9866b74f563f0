"""Streams of one real face, and of a second made from it, moved over a scene."""

import cv2
import numpy as np
import pytest

import mien
import photos
import toys

FPS = 30
ASTRONAUT = photos.load_astronaut()[40:190, 48:178]
SCENE = toys.create_image(0, 360, 640)


def create_stranger() -> np.ndarray:
    """Mirrored and warped, so that the light and every feature differ."""
    rows, columns = np.indices(ASTRONAUT.shape, np.float32)
    return cv2.remap(
        ASTRONAUT[:, ::-1],
        columns + 3 * np.sin(rows / 9),
        rows + 3 * np.sin(columns / 8),
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )


STRANGER = create_stranger()


@pytest.fixture(scope="module")
def model():
    return mien.load()


def compose_frame(heads, seed: int = 0) -> np.ndarray:
    frame = SCENE.copy()
    for pixels, x in heads:
        frame[100 : 100 + pixels.shape[0], round(x) : round(x) + pixels.shape[1]] = pixels
    return cv2.add(frame, np.random.default_rng(seed).integers(0, 6, frame.shape, np.uint8))


def run_stream(model, script, seconds: float, fps: float = FPS) -> list[list[mien.Face]]:
    stream = model.stream()
    return [stream.update(compose_frame(script(i / fps), i), i / fps) for i in range(round(seconds * fps))]


def get_ids(frames) -> list[list[int]]:
    return [[face.id for face in faces] for faces in frames]


def occlude_face(fraction: float) -> np.ndarray:
    pixels = ASTRONAUT.copy()
    pixels[round(len(pixels) * (1 - fraction)) :] = 110
    return pixels


@pytest.mark.parametrize("fps", [12, 30])
@pytest.mark.parametrize(("others", "limit_s"), [([], 0.25), ([(STRANGER, 40)], 0.5)])
def test_a_new_face_is_reported_in_time(model, fps, others, limit_s):
    frames = run_stream(
        model, lambda t: others + [(ASTRONAUT, 400)] * (t >= 0.5), 0.5 + limit_s + 1 / fps, fps
    )
    assert get_ids(frames)[-1] == list(range(len(others) + 1))


def test_a_face_is_unoccluded_from_its_first_frame(model):
    assert [faces[0].covered for faces in run_stream(model, lambda t: [(ASTRONAUT, 200)], 0.1)] == [()] * 3


def test_a_face_that_left_is_gone_at_once(model):
    assert get_ids(run_stream(model, lambda t: [(ASTRONAUT, 200)] * (t < 0.09), 0.2)) == [[0]] * 3 + [[]] * 3


@pytest.mark.parametrize("in_front", [0, 1])
def test_ids_survive_crossing(model, in_front):
    frames = run_stream(
        model, lambda t: [(ASTRONAUT, 100 + 200 * t), (STRANGER, 400 - 200 * t)][:: 2 * in_front - 1], 1.5
    )
    before, after = ([face.id for face in sorted(frames[i], key=lambda face: face.box.x)] for i in (0, -1))
    assert after == before[::-1]
    assert {face_id for face_ids in get_ids(frames) for face_id in face_ids} == {0, 1}


@pytest.mark.parametrize(("gap_s", "face_id"), [(0.9, 0), (1.4, 1)])
def test_an_occluded_face_is_not_reported_and_keeps_its_id_for_a_second(model, gap_s, face_id):
    seen = get_ids(run_stream(model, lambda t: [(occlude_face(0.2 <= t < 0.2 + gap_s), 200)], gap_s + 0.5))
    assert (seen[0], seen[-1]) == ([0], [face_id])
    assert not any(seen[7 : round(gap_s * FPS) + 5])


def test_a_hand_over_the_mouth_is_no_other_person(model):
    seen = get_ids(run_stream(model, lambda t: [(occlude_face(0.35 * (0.2 < t < 0.6)), 200)], 0.9))
    assert seen[-1] == [0]
    assert all(face_ids in ([], [0]) for face_ids in seen)


def test_after_a_cut_the_new_face_inherits_nothing(model):
    frames = run_stream(model, lambda t: [(ASTRONAUT if t < 0.29 else STRANGER, 200)], 0.7)
    assert (get_ids(frames)[8], get_ids(frames)[-1]) == ([0], [1])
    assert [0] not in get_ids(frames)[9:]


def test_the_pose_is_steady_under_sensor_noise(model):
    stream, rng, frame = (
        model.stream(),
        np.random.default_rng(0),
        compose_frame([(ASTRONAUT, 200)])[60:300, 150:400],
    )
    frames = (cv2.add(frame, rng.normal(0, 5, frame.shape), dtype=cv2.CV_8U) for _ in range(75))
    faces = [stream.update(noisy, index / FPS)[0] for index, noisy in enumerate(frames)]
    assert np.std([(face.yaw_deg, face.pitch_deg) for face in faces[15:]], axis=0).max() < 0.08


def test_identical_frames_give_identical_landmarks_and_actions(model):
    stream, frame = model.stream(), compose_frame([(ASTRONAUT, 200)])
    faces = [stream.update(frame, index / FPS)[0] for index in range(30)][10:]
    assert np.ptp([face.landmarks for face in faces], axis=0).max() < 0.05
    assert np.ptp([list(face.actions.values()) for face in faces], axis=0).max() < 0.02


def test_points_do_not_lag_a_fast_face(model):
    path = np.round(250 + 200 * np.cos(4 * np.arange(FPS) / FPS))
    frames = run_stream(model, lambda t: [(ASTRONAUT, path[round(t * FPS)])], 1)
    assert get_ids(frames) == [[0]] * FPS
    assert np.ptp([faces[0].landmarks[:, 0].mean() for faces in frames] - path) < 2.5


def test_a_jump_back_in_time_starts_afresh(model):
    stream, frame = model.stream(), compose_frame([(ASTRONAUT, 200)])
    assert get_ids([stream.update(frame, time_s) for time_s in (0, 0, -1)]) == [[0], [0], [1]]


@pytest.mark.parametrize("fps", [0.2, 0.5, 2, 240])
def test_a_face_keeps_its_id_at_any_frame_rate(model, fps):
    jumps = np.random.default_rng(0).integers(-150, 150, 12) * (fps < 10)
    frames = run_stream(model, lambda t: [(ASTRONAUT, 200 + jumps[round(t * fps)])], 12 / fps, fps)
    assert get_ids(frames) == [[0]] * 12


@pytest.mark.parametrize("pause_s", [1.5, 600])
@pytest.mark.parametrize("x", [200, 450])
@pytest.mark.parametrize(("head", "face_id"), [(ASTRONAUT, 0), (STRANGER, 1)], ids=["same", "another"])
def test_an_id_survives_a_discontinuity_for_its_own_face_only(model, pause_s, x, head, face_id):
    stream = model.stream()
    for index in range(10):
        stream.update(compose_frame([(ASTRONAUT, 170 + 3 * index)], index), index / FPS)
    assert get_ids([stream.update(compose_frame([(head, x)]), 0.3 + pause_s)]) == [[face_id]]


def test_a_further_face_at_1080p_is_reported_in_half_a_second(model):
    stream, frame = model.stream(), cv2.resize(SCENE, (1920, 1080))
    first, further = (cv2.resize(head, None, fx=1.4, fy=1.4) for head in (ASTRONAUT, STRANGER))
    frame[300:510, 200:382] = first
    assert len(stream.update(frame, 0)) == 1
    frame[800:1010, 1500:1682] = further
    assert get_ids([stream.update(frame, index / FPS) for index in range(1, 16)])[-1] == [0, 1]


def test_timings_have_every_stage_of_a_tracked_face(model):
    timings = {}
    stream = model.stream(timings=timings)
    for index in range(3):
        stream.update(compose_frame([(ASTRONAUT, 200)], index), index / FPS)
    assert all(timings[stage] > 0 for stage in ("detect", "verify", "align", "actions", "forests", "track"))


def test_the_first_frame_of_a_still_face_has_the_actions_of_later_ones(model):
    stream, photo = model.stream(), photos.load_astronaut()
    first, later = (stream.update(photo, time_s)[0] for time_s in (0, 0.5))
    assert first.actions["mouthSmileLeft"] == later.actions["mouthSmileLeft"]


def test_a_still_face_has_cached_results_that_expire(model):
    faces = [faces[0] for faces in run_stream(model, lambda _: [(ASTRONAUT, 200)], 3)[FPS:]]
    assert len({tuple(face.probabilities.values()) for face in faces}) < len(faces) / 2
    assert len(faces) / 4 < len({tuple(face.actions.values()) for face in faces}) < len(faces) / 2


@pytest.mark.parametrize("frame", range(45, 50))
def test_an_occlusion_shows_at_once_in_whichever_frame_it_comes(model, frame):
    stream = model.stream()
    for index in range(frame):
        (face,) = stream.update(compose_frame([(ASTRONAUT, 200)], index), index / FPS)
    assert not face.covered
    faces = stream.update(compose_frame([(occlude_face(0.4), 200)]), frame / FPS)
    assert all("mouth" in face.covered for face in faces)


def test_changing_a_result_changes_no_later_one(model):
    stream = model.stream()
    for index in range(2 * FPS):
        (face,) = stream.update(compose_frame([(ASTRONAUT, 200)], index), index / FPS)
        assert set(face.probabilities) == set(model.labels)
        face.probabilities.clear()
