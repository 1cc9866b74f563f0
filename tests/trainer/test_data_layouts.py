import numpy as np
import pytest

from mien import InputError
from mien.imagefile import read_image
from mien_trainer.data import open_dataset
from toy_data import write_file


def read_sequences(directory, names):
    for name in names:
        write_file(directory / name)
    return open_dataset(directory).sequences


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Happy/1.JPG", "wink/2.mp4", "wink/.3.jpg", "wink/a.txt"], [("happiness", "", 1), ("wink", "", 1)]),
        (["sad/ann/1.png", "sad/ann/2.png"], [("sadness", "ann", 1)] * 2),
        (["ann/sad/1.png", "bob/wink/1.png"], [("sadness", "ann", 1), ("wink", "bob", 1)]),
        (["wink/ann/sequence/1.png", "wink/ann/sequence/2.png"], [("wink", "ann", 2)]),
        (["F001/Angry/000.jpg", "F001/Angry/000.wrl", "F001/Angry/001.jpg"], [("anger", "F001", 2)]),
        (["M002/T1/001.jpg", "M002/T1/002.jpg", "M002/T2/001.jpg", "M002/T8/0001.jpg"],
         [("happiness", "M002", 2), ("disgust", "M002", 1)]),
        (["disgs/0001_2/p_000.jpg", "disgs/0001_2/p_001.jpg"], [("disgust", "0001", 2)]),
        (["AF01/AF01AFS.JPG", "AF01/AF01ANFL.JPG", "BF01/BF01SUHR.JPG"], [("fear", "F01", 1), ("surprise", "F01", 1)]),
        (["a/01-01-06-01-02-01-12.mp4", "a/02-01-06-01-02-01-12.mp4"], [("fear", "12", 1)]),
        (["Video/1001_DFA_ANG_XX.flv", "Audio/1001_DFA_ANG_XX.wav"], [("anger", "1001", 1)]),
        (["M002/T1/001.jpg", "M002/T8/001.jpg", "M002/T8/002.jpg", "M002/T10/001.jpg"],
         [("happiness", "M002", 1), ("disgust", "M002", 1)]),
        (["F082/T1/001.jpg", "F082/T8/001.jpg"], [("happiness", "F082", 1)]),
        (["CK+48/anger/S010_004_00000017.png", "ck/CK+48/anger/S010_004_00000017.png",
          "CK+48/happy/S011_006_00000013.png"],
         [("happiness", "S011", 1), ("anger", "S010", 1)]),
        (["VL/Dark/P001/Fear/000.jpeg", "VL/Weak/P001/Fear/000.jpeg", "VL/Weak/P001/Fear/001.jpeg"],
         [("fear", "P001", 1), ("fear", "P001", 2)]),
        (["KA.FE1.45.tiff", "YM.NE3.51.tiff"], [("fear", "KA", 1), ("neutral", "YM", 1)]),
        (["sad/KA.FE1.45.tiff", "wink/mine.png"], [("sadness", "", 1), ("wink", "", 1)]),
        (["DATASET/test/7/test_0001_aligned.jpg", "DATASET/train/1/train_00001_aligned.jpg"],
         [("neutral", "", 1), ("surprise", "", 1)]),
        (["archive/images/train/sad/1.png", "archive/images/val/wink/1.png"], [("sadness", "", 1), ("wink", "", 1)]),
        (["ann/sad/sequence/1.png", "ann/sad/sequence/2.png"], [("sadness", "ann", 2)]),
        (["Original/7/7_pg_1.avi", "Modified/7/7_pg_1.avi", "Original/12/12_fs_3.avi", "Original/12/12_rg_2.avi"],
         [("happiness", "12", 1), ("anger", "12", 1), ("fear", "7", 1)]),
        (["wink/ann/1.png", "wink/bob/1.png"], [("wink", "ann", 1), ("wink", "bob", 1)]),
    ],
    ids=["labels", "subjects", "subjects first", "clips", "BU-4DFE", "BP4D", "FEED", "KDEF", "RAVDESS", "CREMA-D",
         "BP4D+", "BP4D+ in part", "CK+48", "Oulu-CASIA", "JAFFE", "not JAFFE", "RAF-DB", "wrapped",
         "one subject", "PEDFE", "one label"],
)  # fmt: skip
def test_layout_is_recognized(tmp_path, names, expected):
    assert [
        (sequence[0].label, sequence[0].subject, len(sequence))
        for sequence in read_sequences(tmp_path, names)
    ] == expected


def test_directories_define_splits_and_frames_sort_numerically(tmp_path):
    sequences = read_sequences(
        tmp_path, ["train/a/ann/c/10.png", "train/a/ann/c/9.png", "Validation/a/bob/1.png"]
    )
    assert {sequence[0].split: [row.path[-6:] for row in sequence] for sequence in sequences} == {
        "train": ["/9.png", "10.png"],
        "val": ["/1.png"],
    }


def test_symlink_to_a_parent_directory_is_not_followed(tmp_path):
    write_file(tmp_path / "a/1.png")
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert len(open_dataset(tmp_path).sequences) == 1


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["0/a.png", "1/b.png"], "'0' .* names no label"),
        (["s01/a.png", "s02/b.png"], "'s01' .* names no label"),
        (["train/a.png", "test/b.png"], "'test' .* names no label"),
        (["aligned/sad/a.png", "original/sad/a.png"], "'aligned' .* names no label or person"),
        (["day/ann/sad/a.png", "night/ann/happy/a.png"], "3 directories deep"),
        (
            ["aligned/train_00001_aligned.jpg", "original/train_00001.jpg"],
            "RAF-DB's images but not its labels",
        ),
        (["train/11/train_0001_aligned.jpg"], "RAF-DB's compound set"),
        (["Manually_Annotated_Images/1/a.jpg"], "AffectNet's full release"),
    ],
)
def test_directory_names_that_are_not_labels_are_rejected(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_sequences(tmp_path, names)


def test_feed_has_25_frames_per_second(tmp_path):
    (sequence,) = read_sequences(tmp_path, ["happy/0001_1/p_000.jpg", "happy/0001_1/p_050.jpg"])
    assert [row.time_s for row in sequence] == [0, 2]


def test_raf_db_yields_each_face_once_with_its_published_label(tmp_path):
    write_file(
        tmp_path / "basic/EmoLabel/list_patition_label.txt", "train_00001.jpg 5\r\ntest_0001.jpg 2\r\n"
    )
    write_file(tmp_path / "compound/EmoLabel/list_patition_label.txt", "test_0001.jpg 11\n")
    names = ["aligned/train_00001_aligned.jpg", "original/train_00001.jpg", "original/test_0001.jpg"]
    sequences = read_sequences(
        tmp_path, [f"{part}/Image/{name}" for part in ("basic", "compound") for name in names]
    )
    assert [(row.path, row.label, row.split) for (row,) in sequences] == [
        (f"basic/Image/{names[0]}", "sadness", "train"),
        (f"basic/Image/{names[2]}", "fear", "test"),
    ]


def test_affectnet_labels_come_from_its_annotations(tmp_path):
    for split, number, code in (("train", 0, "6"), ("train", 1, "7"), ("val", 0, "1")):
        write_file(tmp_path / f"{split}_set/images/{number}.jpg")
        np.save(write_file(tmp_path / f"{split}_set/annotations/{number}_exp.npy"), code)
    rows = [(row.label, row.split) for (row,) in open_dataset(tmp_path).sequences]
    assert rows == [("anger", "train"), ("happiness", "val")]


def test_fer_is_read_once_under_either_file_name(tmp_path):
    pixels = " ".join(["7"] * 48 * 48)
    path = write_file(tmp_path / "icml_face_data.csv", f"emotion, Usage, pixels\n3,PrivateTest,{pixels}\n")
    write_file(tmp_path / "fer2013/fer2013.csv", f"emotion,pixels,Usage\n3,{pixels},PrivateTest\n")
    for data_path in (path, tmp_path):
        assert [(row.label, row.split) for (row,) in open_dataset(data_path).sequences] == [
            ("happiness", "test")
        ]


def test_images_outside_label_directories_are_rejected(tmp_path):
    with pytest.raises(InputError, match="a directory for each label"):
        read_sequences(tmp_path, ["1.png"])


def test_ck_labels_three_frames_at_each_end_and_skips_contempt(tmp_path):
    for sequence, code in (("001", "3.0000000e+00"), ("002", "2.0000000e+00")):
        write_file(tmp_path / f"Emotion/S005/{sequence}/S005_{sequence}_00000008_emotion.txt", f"   {code}\n")
    names = [f"cohn-kanade-images/S005/00{t}/S005_00{t}_{f:08}.png" for t in (1, 2, 3) for f in range(1, 9)]
    (sequence,) = read_sequences(tmp_path, names)
    assert [row.label for row in sequence] == ["neutral"] * 3 + [""] * 2 + ["disgust"] * 3


def test_fer_uses_the_fer_plus_majority_if_present(tmp_path):
    pixels = " ".join(["7"] * 48 + ["200"] * 47 * 48)
    write_file(
        tmp_path / "fer2013.csv", f"emotion,pixels,Usage\n0,{pixels},Training\n6,{pixels},PublicTest\n"
    )
    rows = [row for (row,) in open_dataset(tmp_path / "fer2013.csv").sequences]
    assert [(row.label, row.split) for row in rows] == [("anger", "train"), ("neutral", "val")]
    assert read_image(rows[0].content, grey=True)[:2, 5].tolist() == [7, 200]

    header = "Usage,Image name,neutral,happiness,surprise,sadness,anger,disgust,fear,contempt,unknown,NF\n"
    write_file(
        tmp_path / "fer2013new.csv",
        header + "Training,a,1,0,0,6,3,0,0,0,0,0\nPublicTest,b,5,0,0,0,0,0,0,0,5,0\n",
    )
    assert [row.label for (row,) in open_dataset(tmp_path).sequences] == ["sadness"]
