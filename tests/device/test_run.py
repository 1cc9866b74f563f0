import functools
import http.server
import itertools
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from device.fakes import frame, wait_until, write_photo, write_video
from device.outputs import (
    create_live_source,
    parse_records,
    parse_script,
    patch_sources,
    read_rows,
    serve_http,
)
from mien.frame import Frame
from mien.imagefile import read_image
from mien.opencv import cv2
from mien.pyav import av
from mien.videofile import read_video
from mien_device.palette import build_palette, parse_bgr
from mien_device.sources.source import Source

SCRIPT = "..nnnhhhhhnnnsssss"
EARLIER_RECORD = '{"source":"old.avi","frame":0,"time_s":0.0,"faces":[]}\n'

pytestmark = pytest.mark.usefixtures("fake_model")


@pytest.fixture
def clip(tmp_path) -> str:
    return write_video(tmp_path / "clip.avi", SCRIPT).name


def test_json_lines_have_every_frame(command, clip):
    assert command("run", clip, "--out", "new/x.jsonl").status == 0
    text = Path("new/x.jsonl").read_text()
    assert parse_script(text) == SCRIPT
    face = {"id": 0, "box": [32, 24, 32, 24], "score": 0.9, "yaw_deg": -5, "pitch_deg": 2, "roll_deg": 1}
    face |= {"label": "happiness", "probabilities": {"neutral": 0.1, "happiness": 0.8, "surprise": 0.1}}
    face |= {"gaze_yaw_deg": None, "gaze_pitch_deg": None, "covered": []}
    assert parse_records(text)[5] == {"source": clip, "frame": 5, "time_s": 0.5, "faces": [face]}


def test_csv_has_a_row_even_for_an_empty_frame(command, clip):
    command("run", clip, "--out", "x.CSV", "--landmarks")
    table = read_rows("x.CSV")
    assert "".join(row["label"][:1] or "." for row in table) == SCRIPT
    assert [table[5][key] for key in ("time_s", "yaw_deg", "p_happiness", "w", "y67")] == [
        "0.5",
        "-5.0",
        "0.8",
        "32.0",
        "48.0",
    ]
    assert table[0]["y67"] == ""


def test_csv_keeps_formulas_as_text(command, fake_model):
    fake_model.labels = ("neutral", '=1+1,"x"', "<script>")
    command("run", write_photo(Path("@얼굴.png"), "h"), "--out", "x.csv")
    [row] = read_rows("x.csv")
    assert (row["source"], row["label"], row['p_=1+1,"x"']) == ("'@얼굴.png", '\'=1+1,"x"', "0.8")


def test_events_replace_frames_and_the_last_one_ends(command, clip):
    events = parse_records(command("run", clip, "--events").out)
    assert [(event["label"], event["kind"], event["time_s"], event["duration_s"]) for event in events] == [
        ("happiness", "began", 0.5, 0),
        ("happiness", "ended", 1.0, 0.5),
        ("surprise", "began", 1.3, 0),
        ("surprise", "ended", 1.7, 0.4),
    ]
    command("run", clip, "--events", "--out", "x.csv")
    assert read_rows("x.csv") == [{key: str(value) for key, value in event.items()} for event in events]


def test_hold_sets_the_minimum_duration(command):
    clip = write_video(Path("x.avi"), "nhnnnnnnnsssssnnnnnnnhhhhhhhhh")
    for hold_s, expected in ((0, "hsh"), (0.2, "sh"), (0.6, "h")):
        events = parse_records(command("run", clip, "--events", "--hold", hold_s).out)
        assert "".join(event["label"][0] for event in events if event["kind"] == "began") == expected


def test_the_summary_has_a_row_for_each_source_and_face(command, clip):
    sources = clip, write_video(Path("empty.avi"), "..."), "missing.avi", write_photo(Path("a.png"), "s")
    assert command("run", *sources, "--summary", "x.csv").status == 1
    video, empty, photo = (",".join(row.values()) for row in read_rows("x.csv"))
    assert video == "clip.avi,0,16,0.2,1.7,1.6,,,,,,,0.375,0.3125,0.3125"
    assert (empty, photo) == ("empty.avi,,0,,,,,,,,,,,,", "a.png,0,1,,,,,,,,,,0.0,0.0,1.0")


def test_the_stall_timeout_scales_with_the_frame_interval(command, monkeypatch):
    script = "----".join("nhhh") + "-" * 29 + "----".join("hh")
    patch_sources(monkeypatch, create_live_source("camera", script, fps=1))
    events = parse_records(command("run", "camera", "--events", "--summary", "x.csv").out)
    assert [(event["kind"], event["time_s"]) for event in events] == [
        ("began", 5),
        ("ended", 15),
        ("began", 45),
        ("ended", 50),
    ]
    assert read_rows("x.csv")[0]["in_view_s"] == "30.0"


@pytest.mark.parametrize(
    ("height", "options", "advice"),
    [
        (720, [], "under 72 px wide, try --min-face 40"),
        (240, ["--min-face", 90], "under 90 px wide, try --min-face 40"),
        (720, ["--min-face", 40], "too small to analyze"),
        (240, ["--events"], "too small to analyze"),
    ],
)
def test_the_no_face_hint_never_suggests_the_current_min_face(command, monkeypatch, height, options, advice):
    frames = [Frame(np.zeros((height, 1280), np.uint8), 0.0)]
    patch_sources(monkeypatch, Source("camera", "live", lambda: (frame for frame in frames)))
    output = "".join(command("run", "camera", *options)[1:])
    assert (advice in output, output.count("--min-face")) == (True, advice.count("--min-face"))


def test_with_no_output_there_is_a_summary_and_no_file(command, clip):
    status, out, err = command("run", clip)
    assert (status, err) == (0, "")
    assert "18 frames, 1.7 s, a face in 89%" in out
    assert "0.5 to   1.0 s  happiness" in out
    assert [path.name for path in Path().iterdir()] == [clip]


def test_calibrate_uses_the_first_face_once(command, clip, fake_model):
    command("run", clip, "--calibrate")
    assert fake_model.calibrated_s == [0.2]


@pytest.mark.parametrize("name", ["x.mp4", "x.avi", "x.mkv", "x.mov", "x.webm"])
def test_the_annotated_video_matches_frame_for_frame(command, clip, name):
    assert command("run", clip, "--video", name).status == 0
    frames = list(read_video(name))
    assert [time_s for _, time_s in frames] == pytest.approx(np.arange(len(SCRIPT)) / 10)
    assert [np.ptp(pixels.astype(int), axis=2).max() > 20 for pixels, _ in frames] == [
        c != "." for c in SCRIPT
    ]


@pytest.mark.parametrize(
    ("yaw_deg", "pitch_deg", "roll_deg", "direction"),
    [(40, 0, 0, (1, 0)), (0, 40, 0, (0, -1)), (40, 0, 90, (0, 1))],
)
def test_gaze_is_in_every_file(command, fake_model, yaw_deg, pitch_deg, roll_deg, direction):
    [face] = fake_model.analyze(frame("h"))
    face.landmarks[:] = 48, 36
    face.gaze_yaw_deg, face.gaze_pitch_deg, face.roll_deg = yaw_deg, pitch_deg, roll_deg
    fake_model.analyze = lambda *_, **__: [face]
    photo = write_photo(Path("a.png"), "h")
    command("run", photo, "--out", "x.csv", "--summary", "summary.csv", "--video", "x.png")
    [record] = parse_records(command("run", photo, "--out", "-").out)
    for row in (record["faces"][0], *read_rows("x.csv"), *read_rows("summary.csv")):
        assert (float(row["gaze_yaw_deg"]), float(row["gaze_pitch_deg"])) == (yaw_deg, pitch_deg)
    image, (dx, dy) = read_image("x.png"), np.multiply(direction, 8)
    assert image[36 + dy, 48 + dx].min() > 200 > image[36 - dy, 48 - dx].min()


def test_mirror_flips_the_annotated_image_and_no_result(command):
    pixels = frame("h")
    pixels[-4:, :4] = 255
    cv2.imwrite("a.png", pixels)
    plain = command("run", "a.png", "--video", "plain.png", "--out", "-")
    mirrored = command("run", "a.png", "--video", "mirrored.png", "--out", "-", "--mirror")
    assert (mirrored.status, mirrored.out) == (0, plain.out)
    assert read_image("plain.png")[-1, [0, -1], 0].tolist() == [255, 128]
    assert read_image("mirrored.png")[-1, [0, -1], 0].tolist() == [128, 255]


def test_a_photo_can_be_annotated_and_rotated(command):
    photo = write_photo(Path("a.png"), "h")
    assert command("run", photo, "--video", "b.png", "--rotate", "90", "--flip", "vertical").status == 0
    assert read_image("b.png").shape == (96, 72, 3)


def test_several_sources_get_a_copy_each_at_its_own_rate(command):
    write_photo(Path("in/sub/a.png"), "h")
    write_video(Path("in/a.avi"), "nhs", fps=5)
    write_video(Path("in/a.mkv"), "nhsn", fps=50)
    Path("in/_bad.mp4").write_text("invalid")
    assert command("run", "in", "--video", "out").status == 1
    assert sorted(map(str, Path("out").rglob("*.*"))) == ["out/a-2.mp4", "out/a.mp4", "out/sub/a.png"]
    assert [time_s for _, time_s in read_video("out/a.mp4")] == pytest.approx([0, 0.2, 0.4])
    assert [time_s for _, time_s in read_video("out/a-2.mp4")] == pytest.approx([0, 0.02, 0.04, 0.06])


def test_each_page_of_an_image_has_its_own_copy_and_row(command):
    cv2.imwritemulti("a.tif", [frame("h"), frame("s")])
    command("run", "a.tif", "--video", "out", "--summary", "x.csv")
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.jpg", "a.page2.jpg"]
    assert [(row["source"], row["share_surprise"]) for row in read_rows("x.csv")] == [
        ("a.tif", "0.0"),
        ("a.tif, page 2", "1.0"),
    ]


def test_an_mp4_is_h264_with_its_index_first(command, clip):
    command("run", clip, "--video", "x.mp4")
    with av.open("x.mp4") as file:
        [stream] = file.streams
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert stream.average_rate == 10
    data = Path("x.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_replaced_outputs_keep_their_mode(command, clip):
    paths = [Path(name) for name in ("x.jsonl", "x.mp4", "x.png", "x.csv")]
    for path in paths:
        path.touch(0o600)
    command("run", clip, "--out", "x.jsonl", "--video", "x.mp4", "--plot", "x.png", "--summary", "x.csv")
    assert [(path.stat().st_mode & 0o777, path.stat().st_size > 0) for path in paths] == [(0o600, True)] * 4


def test_the_plot_shows_each_expression_where_it_was(command, clip, fake_model):
    command("run", clip, "--plot", "x.png")
    line, colours = read_image("x.png")[300], build_palette(fake_model.labels)
    for label, middle in (("happiness", 0.7 / 1.7), ("surprise", 1.5 / 1.7)):
        columns = np.flatnonzero((line == parse_bgr(colours[label])).all(axis=1))
        assert columns.mean() / len(line) == pytest.approx(middle, abs=0.06)


def test_a_directory_is_processed_in_order_despite_an_unreadable_file(command, clip):
    for number, letter in enumerate("nhs." * 3):
        write_photo(Path(f"in/{number}.PNG"), letter)
    Path("in/sub").mkdir()
    shutil.copy(clip, "in/sub")
    for invalid in ("in/5 broken.jpg", "in/._1.PNG", "in/notes.txt"):
        Path(invalid).write_text("invalid")
    status, out, err = command("run", "in", "--out", "-")
    assert (status, parse_script(out)) == (1, "nhs." * 3 + SCRIPT)
    assert "5 broken.jpg" in err
    assert "1 of 14 files" in err


def test_a_file_name_cannot_break_a_line_or_a_record(command):
    write_photo(Path(os.fsdecode(b"in/a\n\x1b[2J\xe9.png")), "h")
    assert command("run", "in").out == "in/a\\n\\x1b[2J\\udce9.png: happiness 80%\n"
    assert os.fsencode(parse_records(command("run", "in", "--out", "-").out)[0]["source"]).endswith(
        b"\xe9.png"
    )


def test_a_truncated_video_keeps_its_frames_in_every_output(command, clip):
    Path(clip).write_bytes(Path(clip).read_bytes()[:-1500])
    status, _, err = command("run", clip, "--out", "x.jsonl", "--video", "x.mp4", "--plot", "x.png")
    script = parse_script(Path("x.jsonl").read_text())
    assert (status, err.count("\n"), "cut short" in err) == (1, 1, True)
    assert 5 < len(script) == len(list(read_video("x.mp4"))) < len(SCRIPT)
    assert Path("x.png").exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("missing.mp4 --out old.jsonl", "missing.mp4 cannot be read"),
        ("empty --out old.jsonl", "no images or videos"),
        ("clip.avi --video clip.avi", "is an input"),
        ("clip.avi --video ./empty/../clip.avi", "is an input"),
        ("clip.avi --out link.csv", "is an input"),
        ("clip.avi --model old.jsonl --out old.jsonl", "is an input"),
        ("a.png --video a.png", "is an input"),
        (". --out index.csv", "is an input"),
        ("a.png --summary index.csv", "not an unedited output"),
        (". --video .", "is an input"),
        ("clip.avi --out x.csv --summary x.csv", "two outputs"),
        ("clip.avi a.png --video x.mp4", "give a directory"),
        ("clip.avi --actions --out old.jsonl", "with facial actions"),
        ("clip.avi --on happy true", "choose from happiness, surprise"),
        ("a.png --on happiness true", "needs a video"),
        ("clip.avi --on-end happy true", "--on-end happy would never run"),
        ("clip.avi --threshold smile", "expected NAME=VALUE"),
        ("clip.avi --threshold smile=0.3", "add --gestures"),
        ("clip.avi --mirror", "add --serve or --video"),
        ("clip.avi --hold -1", "not between"),
        ("clip.avi --out x.xlsx", "must end in"),
        ("clip.avi --video x.png", "must end in"),
        ("clip.avi --out old.jsonl/x.csv", "old.jsonl"),
        ("a.png --plot x.png", "needs a video"),
        ("clip.avi camera", "mixed with files"),
        ("clip.avi --port 1", "add --serve"),
        ("clip.avi --landmarks", "give --out"),
        ("clip.avi --fps nan", "not between"),
        ("clip.avi --size big", "640x480"),
    ],
)
def test_invalid_arguments_give_one_line_and_change_no_file(command, clip, arguments, problem):
    Path("old.jsonl").write_text(EARLIER_RECORD)
    Path("index.csv").write_text("Label;Path\nx;a.png", "utf-16")
    Path("empty").mkdir()
    Path("link.csv").hardlink_to(clip)
    write_photo(Path("a.png"), "h")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    status, out, err = command("run", *arguments.split())
    assert (status > 0, out, err.count("\n")) == (True, "", 1)
    assert problem in err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_a_video_on_a_web_server_is_read_in_full(command, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with serve_http(handler) as address:
        status, out, _ = command("run", f"http://ada:secret@{address}/{clip}?key=secret", "--out", "-")
    assert (status, parse_script(out)) == (0, SCRIPT)
    assert parse_records(out)[0]["source"] == f"http://{address}/{clip}"


def test_a_network_camera_is_live_and_is_reconnected(spawn):
    connections = itertools.count()

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            jpeg = cv2.imencode(".jpg", frame("s" if next(connections) > 1 else "h"))[1].tobytes()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=x\r\n\r\n")
            part = b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
            self.wfile.write(part % (len(jpeg), jpeg) * 5)

    with serve_http(Camera) as address:
        process = spawn(
            "run", f"http://{address}/live", "--out", "-", env=os.environ | {"no_proxy": "127.0.0.1"}
        )
        scripts = map(parse_script, process.stdout)
        assert (next(scripts), "s" in scripts) == ("h", True)
        process.terminate()
        assert "is back" in process.communicate(timeout=20)[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_complete_files(spawn, tmp_path, number):
    out = tmp_path / "x.jsonl"
    process = spawn("run", "camera", "--events", "--out", out, "--video", "x.mp4", "--plot", "x.png")
    wait_until(lambda: out.exists() and out.read_text())
    process.send_signal(number)
    assert (process.communicate(timeout=20)[1], process.returncode) == ("", 0)
    began, ended = parse_records(out.read_text())
    assert (began["kind"], ended["kind"]) == ("began", "ended")
    assert list(read_video(tmp_path / "x.mp4"))[-1][1] == pytest.approx(ended["time_s"], abs=1e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x.jsonl", "x.mp4", "x.png"]


def test_sigkill_leaves_complete_lines_and_the_old_video(spawn, tmp_path):
    out, video = tmp_path / "x.jsonl", tmp_path / "x.mp4"
    video.write_text("original")
    process = spawn("run", "camera", "--out", out, "--video", video)
    wait_until(lambda: out.exists() and out.read_text().count("\n") > 5)
    process.kill()
    process.wait()
    assert set(parse_script(out.read_text())) == {"h"}
    assert b"original" in [path.read_bytes() for path in tmp_path.glob("x*.mp4")]


@pytest.mark.parametrize(
    ("option", "name"), [("--out", "x.jsonl"), ("--video", "x.mp4"), ("--video", "x.mkv")]
)
def test_a_full_disk_is_reported_and_leaves_no_partial_output(spawn, tmp_path, clip, option, name):
    resource = pytest.importorskip("resource")
    output = tmp_path / name
    output.write_text(EARLIER_RECORD)
    process = spawn(
        "run", clip, option, name, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
    )
    err = process.communicate(timeout=20)[1]
    assert (process.returncode, err.count("\n"), name in err) == (1, 1, True)
    if option == "--out":
        assert parse_script(output.read_text()).startswith("..nnn")
    else:
        assert output.read_text() == EARLIER_RECORD


def test_a_closed_pipe_exits_silently(spawn):
    process = spawn("run", "camera", "--out", "-")
    assert parse_script(process.stdout.readline()) == "h"
    process.stdout.close()
    assert (process.stderr.read(), process.wait(20)) == ("", 0)
