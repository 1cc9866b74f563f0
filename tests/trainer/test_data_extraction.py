from dataclasses import replace

import numpy as np
import pytest

import mien
import photos
import toy_data
import toys
from mien.opencv import cv2
from mien_trainer.data import extract_dataset, faces, jobs, keyframes, open_dataset
from mien_trainer.evaluation.prediction import predict_probabilities
from mien_trainer.forest.config import TrainingConfig
from mien_trainer.forest.training_data import extract_training_data
from mien_trainer.parallel import Workers
from toy_data import draw_stripes, write_file

MODEL = toys.create_model(kind="rf")


def extract_frames(path, cache=None):
    return extract_dataset(open_dataset(path), MODEL, MODEL.classifier.pool, Workers(1, cache=cache))


def get_label_names(frames):
    return [(*frames.label_names, "")[label] for label in frames.labels]


def write_video(path, count):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (48, 48), isColor=False)
    for _ in range(count):
        writer.write(draw_stripes(True, 0))
    writer.release()


def test_features_match_those_of_the_runtime(tmp_path):
    image = toys.create_image()
    write_file(tmp_path / "a.png", image)
    frames = extract_frames(
        write_file(tmp_path / "m.csv", "path,label,x,y,w,h\na.png,x,20,10,60,50\na.png,x,,,,\n")
    ).frames
    largest = max(MODEL.analyze(image), key=lambda face: face.box.w * face.box.h)
    expected = [
        list(face.probabilities.values()) for face in (*MODEL.analyze(image, [(20, 10, 60, 50)]), largest)
    ]
    np.testing.assert_allclose(
        predict_probabilities(MODEL.classifier, frames, frames.is_key_frame), expected, atol=1e-7
    )


def test_requantized_features_match_direct_extraction(tmp_path):
    dataset = open_dataset(toy_data.write_photos(tmp_path, 2))
    once = extract_training_data(
        TrainingConfig(feature_count=90, crop_size=50, mirror=False), dataset, MODEL, Workers(1)
    ).frames
    direct = extract_dataset(dataset, MODEL, once.pool, Workers(1)).frames.features
    # Landmarks in image and in crop coordinates round differently.
    np.testing.assert_allclose(once.features.astype(int), direct, atol=1)


@pytest.mark.parametrize(
    ("labels", "mirrored_count"), [(("calm", "wink"), 8), (("look left", "look right"), 0)]
)
def test_small_dataset_is_mirrored_unless_labels_are_asymmetric(tmp_path, labels, mirrored_count):
    dataset = open_dataset(toy_data.write_photos(tmp_path, 2, labels))
    assert (
        extract_training_data(
            TrainingConfig(feature_count=90), dataset, MODEL, Workers(1)
        ).frames.is_mirrored.sum()
        == mirrored_count
    )


def test_images_without_a_face_and_unreadable_files_are_reported(tmp_path):
    manifest = toy_data.write_photos(tmp_path, 1)
    write_file(tmp_path / "1.png", np.zeros((48, 48), np.uint8))
    write_file(tmp_path / "2.png", "not a image")
    result = extract_frames(manifest)
    assert (len(result.frames), result.no_face_paths) == (2, ["1.png"])
    assert len(result.errors) == 1
    assert "2.png" in result.errors[0]


def test_multi_page_image_is_rejected(tmp_path):
    manifest = toy_data.write_photos(tmp_path, 1)
    (tmp_path / "0.png").write_bytes(cv2.imencodemulti(".tif", [draw_stripes(True, 0)] * 2)[1].tobytes())
    (error,) = extract_frames(manifest).errors
    assert "0.png holds several images" in error


def test_clip_poses_match_the_runtime_tracker(tmp_path):
    model, photo = mien.load(), np.pad(photos.load_astronaut(), 40, "edge")
    clip = [np.roll(photo, 2 * frame, axis=1) for frame in range(5)]
    for frame, image in enumerate(clip):
        write_file(tmp_path / f"x/ann/take/{frame}.png", image)
    frames = extract_dataset(open_dataset(tmp_path), model, model.classifier.pool, Workers(1)).frames
    stream = model.stream()
    tracked = [stream.update(image, frame / 30) for frame, image in enumerate(clip)]
    assert frames.poses_deg[-2:].tolist() == [[face.yaw_deg, face.pitch_deg] for (face,) in tracked[-2:]]


def test_cache_stores_no_pixels_and_is_invalidated_by_a_changed_file(tmp_path, monkeypatch):
    manifest, cache = toy_data.write_photos(tmp_path, 2), tmp_path / "cache"
    first = extract_frames(manifest, cache).frames
    assert sum(path.stat().st_size for path in cache.rglob("*.pickle")) < len(first) * 32 * 32
    with monkeypatch.context() as patch:
        patch.delattr(faces.FaceFeatureExtractor, "extract_face")
        np.testing.assert_array_equal(extract_frames(manifest, cache).frames.features, first.features)
    write_file(tmp_path / "0.png", draw_stripes(True, 99))
    assert (extract_frames(manifest, cache).frames.features != first.features).any(axis=1).tolist() == [
        True
    ] + [False] * 7


def test_manifest_labels_single_frames_of_a_video(tmp_path):
    write_video(tmp_path / "v.avi", 5)
    result = extract_frames(
        write_file(tmp_path / "m.csv", "path,label,frame\nv.avi,neutral,0\nv.avi,sad,3\nv.avi,sad,9\n")
    )
    assert get_label_names(result.frames) == ["neutral", "", "", "sadness", ""]
    np.testing.assert_allclose(result.frames.times_s, np.arange(5) / 10)
    assert result.errors == ["v.avi has no frame 9; its frames are numbered 0 to 4"]


@pytest.mark.parametrize(
    ("label", "expected"), [("sad", ["neutral", "", "", "sadness"]), ("bored", ["bored"] * 4)]
)
def test_only_clips_of_basic_expressions_are_assumed_to_start_neutral(tmp_path, monkeypatch, label, expected):
    monkeypatch.setattr(
        keyframes, "compute_deformation", lambda shapes, neutral_shape: np.array([0, 0.01, 0.05, 0.1])
    )
    write_video(tmp_path / "v.avi", 4)
    assert (
        get_label_names(extract_frames(write_file(tmp_path / "m.csv", f"path,label\nv.avi,{label}\n")).frames)
        == expected
    )


def test_train_column_marks_the_key_frames(tmp_path):
    toy_data.write_photos(tmp_path, 1)
    text = "path,label,clip,train\n0.png,neutral,c,1\n1.png,sad,c,0\n2.png,sad,c,1\n"
    dataset = replace(open_dataset(write_file(tmp_path / "m.csv", text)), fps=2)
    frames = extract_dataset(dataset, MODEL, MODEL.classifier.pool, Workers(1)).frames
    assert (get_label_names(frames), frames.times_s.tolist()) == (["neutral", "", "sadness"], [0, 0.5, 1])


def test_key_frame_selection_ignores_head_rotation():
    neutral_shape, intensities = toys.create_mean_shape(), np.r_[np.zeros(5), 0.5, 1, 1, 0.5, np.zeros(4)]
    shapes = neutral_shape + intensities[:, None, None] * np.random.default_rng(0).normal(
        0, 1, neutral_shape.shape
    )
    shapes[-2:] *= (0.7, 1)  # a turn
    onset, apex = keyframes.select_onset_and_apex_frames(shapes)
    assert (onset.tolist(), apex.tolist()) == ([0, 1, 2], [6, 7])
    assert keyframes.select_apex_frames(shapes[4:8], neutral_shape).tolist() == [2, 3]
    assert not len(keyframes.select_onset_and_apex_frames(shapes[:5])[0])


def test_intervals_of_a_video_are_separate_clips_and_it_is_decoded_once(tmp_path, monkeypatch):
    write_video(tmp_path / "v.avi", 20)
    decoded_paths, read_video = [], jobs.read_video
    monkeypatch.setattr(
        jobs, "read_video", lambda path, *a, **k: decoded_paths.append(path) or read_video(path, *a, **k)
    )
    lines = ["path,label,start_s,end_s", "v.avi,b,0:01.2,", "v.avi,a,,0.3", "v.avi,c,0.2,0.4", "v.avi,a,9,10"]
    result = extract_frames(write_file(tmp_path / "m.csv", "\n".join(lines)))
    assert "".join(get_label_names(result.frames)) == "aaa" + "cc" + "b" * 8
    np.testing.assert_allclose(result.frames.times_s, np.r_[0:3, 2:4, 12:20] / 10)
    assert result.frames.sequence_ids.tolist() == [0] * 3 + [1] * 2 + [2] * 8
    assert result.errors == ["v.avi has no frame from start_s 9 to end_s 10; its last frame is at 1.9 s"]
    assert len(decoded_paths) == 1
