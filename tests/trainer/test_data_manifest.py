import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mien import Box, InputError
from mien_trainer.data import files, open_dataset
from toy_data import write_file

CLEAN = "path,label,subject\nin/a.png,happiness,ann\nin/Sánchez 얼굴.png,anger,bob\n"
EXPECTED = [("in/Sánchez 얼굴.png", "anger", "bob"), ("in/a.png", "happiness", "ann")]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    for name in ("in/a.png", "in/Sánchez 얼굴.png", "b.png", "v.mp4"):
        write_file(directory / name)
    return directory


def read_text(directory, text):
    return open_dataset(write_file(directory / "faces.csv", text))


def list_rows(data):
    return [(row.path, row.label, row.subject) for sequence in data.sequences for row in sequence]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.replace("\n", "\n,,\n\n"),
        "Faces, by label\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + CLEAN,
        CLEAN.replace("in/", ".\\in\\"),
        CLEAN.replace("in/", "C:\\Users\\ann\\in\\"),
        CLEAN.replace("á", "a\u0301"),
        CLEAN.replace("happiness", "Happy.").replace("anger", '" angry"'),
        CLEAN.replace("path,label,subject", "File name,Expression,Subject ID"),
        CLEAN + "b.png,NA,cy\n",
    ],
)
def test_manifest_variants_give_the_same_rows(directory, text):
    assert list_rows(read_text(directory, text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line names the columns"),
        ("path,label\n", "nothing in it has a label"),
        ("path,label,Label\n", "two label columns"),
        (
            "path,label\nb.png,a\nc.png,a\nd.png,a",
            "line 3 names 'c.png', which is missing .and so are 1 more",
        ),
        ("path,label\nb.png,a,b\n", "line 2 has more cells"),
        ('path,label\nb.png,"a\nin/a.png,b\n', "unclosed quote"),
        ("path,label\nb.png,a\nb.png,b\n", "b.png is listed twice"),
        ("path,label,subject,split\nb.png,a,Ann,train\nin/a.png,b,ann,val\n", "subject 'ann' is in both"),
        ("path,label,subject\nb.png,a,ann\nin/a.png,b,\n", "in/a.png has no subject"),
        ("path,label,split\nb.png,a,maybe\n", "split must be train, val or test"),
        ("path;label;frame\nv.mp4;a;1.000\n", "frame must be a whole number"),
        ('path,label,x,y,w,h\nb.png,a,"1,200",2,30,40\n', "without a thousands separator"),
        ("path,label,clip,time_s\nb.png,a,c,0\nin/a.png,a,c,\n", "only some frames"),
        ("path,label,x,y,w,h\nb.png,a,0.1,0.2,0.5,0.5\n", "a box needs"),
        ("path,label,time_s\nb.png,a,nan\n", "time_s must be a number"),
        ("path,label,clip,frame\nb.png,a,1,0\nin/a.png,b,1,0\n", "clip '1' has a frame twice"),
        ("path,label,start_s,end_s\nv.mp4,a,5,2\n", "start_s is 5 and end_s is 2"),
        ("path,label,start_s\nb.png,a,5\n", "apply to a video"),
        (
            "path,tongue,puff\nb.png,0.5,0.1\nin/a.png,1.02,0.2\n",
            "line 3: tongue must be from 0 to 1, not '1.02'",
        ),
        ("path,label\nb.png,a\u200b\n", "invisible character"),
    ],
)
def test_invalid_manifest_is_rejected_with_its_cause(directory, text, message):
    with pytest.raises(InputError, match=message):
        read_text(directory, text)


def test_non_utf8_manifest_is_rejected(directory):
    (directory / "latin.csv").write_bytes("path,label\nb.png,é\n".encode("latin-1"))
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        open_dataset(directory / "latin.csv")


def test_single_class_is_not_trainable(directory):
    with pytest.raises(InputError, match="only one class, 'happiness'"):
        read_text(directory, "path,label\nb.png,happy\nin/a.png,happiness\n").check_trainable()


def test_clips_are_sorted_by_frame_and_boxes_accept_decimal_commas(directory):
    (sequence,) = read_text(
        directory, "path;label;clip;frame;x;y;w;h\nb.png;a;c;10;;;;\nin/a.png;a;c;9;-1,5;2;30;40\n"
    ).sequences
    assert [(row.frame, row.box) for row in sequence] == [(9, Box(-1.5, 2, 30, 40)), (10, None)]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*',;"\n\r\0 \\1', "b.png", "v.mp4", "sad", "1e999", "-1", "C:", "x" * 300])))
def test_arbitrary_text_is_parsed_or_rejected(directory, pieces):
    try:
        data = read_text(directory, "path,label,frame,clip,x\n" + "".join(pieces))
    except InputError:
        return
    assert all((directory / row.path).exists() for sequence in data.sequences for row in sequence)


def test_zip_of_a_directory_matches_the_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "faces.zip", "w") as archive:
        for name in ("faces/in/a.png", "faces/in/Sánchez 얼굴.png", "__MACOSX/faces/._a.png"):
            archive.writestr(name, "")
        archive.writestr("faces/index.csv", CLEAN)
    assert list_rows(open_dataset(tmp_path / "faces.zip")) == EXPECTED


def test_oversized_or_truncated_zip_is_rejected(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("index.csv", bytes(2000))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "big.zip").read_bytes()[:60])
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 1000)
    for name, message in (("big.zip", "past the limit"), ("cut.zip", "truncated")):
        with pytest.raises(InputError, match=message):
            open_dataset(tmp_path / name)


def test_na_is_a_missing_number(tmp_path):
    write_file(tmp_path / "a.png")
    ((row,),) = open_dataset(
        write_file(tmp_path / "m.csv", "path,label,frame,x,y,w,h\na.png,sad,NA,NA,NA,NA,NA\n")
    ).sequences
    assert (row.frame, row.box) == (None, None)


def test_ignored_columns_of_an_action_manifest_are_reported(directory, capsys):
    assert read_text(directory, "path,tongue,puff\nb.png,0.5,40\nin/a.png,1,0\n").actions == ("tongue",)
    assert "not intensities from 0 to 1: puff" in capsys.readouterr().err
