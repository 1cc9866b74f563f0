import struct
import traceback
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from clips import CONSTANT_RATE_MS, IMAGE, encode_video
from device.streaming import serve_http
from mien import InputError
from mien.opencv import cv2
from mien.videofile import decode_video, read_header, read_video, redact_location

INDEX_FIRST = {"movflags": "faststart"}


def assert_frames_match(frames, times_ms=CONSTANT_RATE_MS):
    assert [time_s for _, time_s in frames] == pytest.approx(
        [time_ms / 1000 for time_ms in times_ms], abs=1e-3
    )
    assert all(np.abs(pixels.astype(int) - IMAGE).mean() < 10 for pixels, _ in frames)


def read_until_error(path: Path | str, problem: str) -> int:
    frames = []
    with pytest.raises(InputError, match=problem):
        frames.extend(read_video(path))
    return len(frames)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Sánchez 얼굴 100%d.MP4", {"format": "mp4"}),
        ("rtsp:x.mkv", {}),
        ("x.avi", {}),
        ("x.m2ts", {}),
        ("hevc.mp4", {"codec": "libx265"}),
        ("hevc10.mov", {"codec": "libx265", "pixel_format": "yuv420p10le"}),
        ("fragments.mp4", {"options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("long sound.mkv", {"audio_s": 9}),
        ("unknown size.mkv", {"options": {"live": "1"}}),
        ("x.ts", {}),
        ("x.flv", {}),
    ],
)
def test_whole_files_give_every_frame_upright(tmp_path, name, options):
    assert_frames_match(list(read_video(encode_video(tmp_path / name, **options))))


@pytest.mark.parametrize("name", ["x.mp4", "x.mkv"])
def test_a_variable_frame_rate_gives_true_times(tmp_path, name):
    times_ms = [0, 20, 40, 140, 240, 2240, 2280, 2320]
    frames = list(read_video(encode_video(tmp_path / name, times_ms=times_ms), fps=99))
    assert_frames_match(frames, times_ms)


def test_a_clip_trimmed_without_reencoding_is_whole(tmp_path):
    path = encode_video(tmp_path / "x.mp4", times_ms=range(-2000, 400, 40))
    assert read_header(path).frames == 60
    assert_frames_match(list(read_video(path)), range(0, 400, 40))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("x.h264", {}),
        ("raw.mp4", {"format": "h264"}),
        ("x.hevc", {"codec": "libx265"}),
        ("x.mjpeg", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
    ],
)
def test_a_raw_stream_needs_its_rate(tmp_path, name, options):
    path = encode_video(tmp_path / name, **options)
    assert read_until_error(path, "--fps") == 0
    assert_frames_match(list(read_video(path, fps=10)), range(0, 6000, 100))


@pytest.mark.parametrize(
    ("name", "options", "kept_fraction"),
    [
        ("x.mp4", {"options": INDEX_FIRST}, 0.7),
        ("x.mp4", {"options": INDEX_FIRST}, 0.98),
        ("x.mkv", {}, 0.9),
        ("x.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}, 0.4),  # the last two fifths are its index
        ("x.flv", {"codec": "flv"}, 0.3),
    ],
)
def test_a_truncated_file_yields_its_frames_and_then_raises(tmp_path, name, options, kept_fraction):
    path = encode_video(tmp_path / name, **options)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    assert 0 < read_until_error(path, "cut short") < 60


def test_a_matroska_file_that_lacks_only_its_last_frame_is_truncated(tmp_path):
    path = encode_video(tmp_path / "x.mkv")
    with av.open(str(path)) as file:
        last = max(packet.pos or 0 for packet in file.demux())
    path.write_bytes(path.read_bytes()[:last])
    assert read_until_error(path, "cut short") == 59


@pytest.mark.parametrize(("start", "end"), [(0.5, 0.7), (0.3, 1)])
def test_a_file_with_zeroed_bytes_gives_the_frames_around_it(tmp_path, start, end):
    path = encode_video(tmp_path / "x.mp4", times_ms=range(0, 8000, 40), options=INDEX_FIRST)
    data = np.fromfile(path, np.uint8)
    data[int(start * len(data)) : int(end * len(data))] = 0
    data.tofile(path)
    assert 0 < read_until_error(path, "damaged") < 200


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (None, "cannot be read"),
        (b"", "is empty"),
        (b"some words " * 99, "not a video"),
        (b"YUV4MPEG2 W10000 H10000 F25:1 C420jpeg\nFRAME\n", "past the limit"),
    ],
    ids=["missing", "empty", "text", "huge"],
)
def test_errors_name_the_file_and_the_cause(tmp_path, capfd, data, problem):
    if data is not None:
        (tmp_path / "x.mp4").write_bytes(data)
    assert read_until_error(tmp_path / "x.mp4", f"x.mp4 .*{problem}") == 0
    assert not capfd.readouterr().err


def test_a_text_file_is_not_a_video(tmp_path):
    (tmp_path / "x.txt").write_text("some words\n" * 999)
    assert read_until_error(tmp_path / "x.txt", "not a video") == 0


@pytest.mark.parametrize(
    ("terms", "stored"),
    [
        ((-1, 0, 0, 1), IMAGE[:, ::-1]),
        ((1, 0, 0, -1), IMAGE[::-1]),
        ((-1, 0, 0, -1), np.rot90(IMAGE, 2)),
        ((0, 1, -1, 0), np.rot90(IMAGE)),  # a phone held upright
        ((0, -1, 1, 0), np.rot90(IMAGE, -1)),
        ((0, 1, 1, 0), IMAGE.swapaxes(0, 1)),
        ((0, -1, -1, 0), np.rot90(IMAGE, 2).swapaxes(0, 1)),
    ],
)
def test_the_display_matrix_rotates_and_mirrors(tmp_path, terms, stored):
    def pack_matrix(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    path = encode_video(tmp_path / "x.mp4", times_ms=[0, 40], image=stored)
    path.write_bytes(pack_matrix(*terms).join(path.read_bytes().rsplit(pack_matrix(1, 0, 0, 1), 1)))
    assert_frames_match(list(read_video(path)), [0, 40])


def test_the_sample_aspect_ratio_is_applied(tmp_path):
    path = encode_video(tmp_path / "x.mp4", times_ms=[0, 40], image=IMAGE[:, ::2])
    path.write_bytes(
        struct.pack(">2i", 96 << 16, 64 << 16).join(
            path.read_bytes().rsplit(struct.pack(">2i", 48 << 16, 64 << 16), 1)
        )
    )
    assert_frames_match(list(read_video(path)), [0, 40])


@pytest.mark.parametrize(
    ("codec", "pixels"),
    [
        ("libx264", "yuv420p"),
        ("libx264", "yuv444p"),
        ("libx265", "yuv420p10le"),
        ("mjpeg", "yuvj420p"),
        ("png", "rgb24"),
    ],
)
def test_grey_frames_have_the_brightness_of_colour_ones(tmp_path, codec, pixels):
    ramp = np.broadcast_to(np.linspace(0, 250, 90).astype(np.uint8)[:, None], (64, 90, 3))
    path = encode_video(tmp_path / "x.mov", codec, range(0, 200, 40), ramp, pixels)
    for (grey, _), (colour, _) in zip(read_video(path, grey=True), read_video(path), strict=True):
        assert np.abs(grey.astype(int) - cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)).mean() < 2
        grey[:] = 0  # as a caller may draw, which must not corrupt the next frame


@pytest.mark.parametrize("name", ["x.mp4", "x.gif"])
def test_converting_colour_does_not_change_the_grey_image(tmp_path, name):
    if name == "x.gif":
        first, second = (Image.fromarray(image) for image in (IMAGE, 255 - IMAGE))
        first.save(tmp_path / name, save_all=True, append_images=[second])
    else:
        encode_video(tmp_path / name, times_ms=[0, 40])
    frames = list(decode_video(tmp_path / name))  # the colour outlives the decoder
    assert np.array_equal(
        [frame.to_bgr() for frame in frames], [bgr for bgr, _ in read_video(tmp_path / name)]
    )
    expected = [grey for grey, _ in read_video(tmp_path / name, grey=True)]
    assert np.array_equal([frame.pixels for frame in frames], expected)


def test_a_video_track_that_starts_after_the_audio_keeps_its_offset(tmp_path):
    times_ms = range(1000, 2000, 40)
    assert_frames_match(
        list(read_video(encode_video(tmp_path / "x.mkv", times_ms=times_ms, audio_s=2))), times_ms
    )


@pytest.mark.parametrize("start_ms", [1200, 3_600_000, 0], ids=["splice", "forward", "backward"])
def test_joined_transport_streams_play_continuously(tmp_path, start_ms):
    parts = [
        encode_video(tmp_path / "x.ts", times_ms=range(60_000 + start, 61_200 + start, 40)).read_bytes()
        for start in (0, start_ms)
    ]
    (tmp_path / "x.ts").write_bytes(b"".join(parts))
    assert_frames_match(list(read_video(tmp_path / "x.ts")))


def test_a_transport_stream_with_a_missing_middle_is_damaged(tmp_path):
    path = encode_video(tmp_path / "x.ts")
    packets = np.fromfile(path, np.uint8).reshape(-1, 188)
    np.delete(packets, np.s_[len(packets) // 2 : len(packets) // 2 + 101], axis=0).tofile(path)
    assert 0 < read_until_error(path, "damaged") < 60


def test_the_default_track_is_read_even_if_it_is_second_and_smaller(tmp_path):
    with av.open(str(path := tmp_path / "x.mp4"), "w") as file:
        streams = [file.add_stream("libx264", 25) for _ in range(2)]
        for stream, side in zip(streams, (64, 32), strict=True):
            stream.codec_context.width = stream.codec_context.height = side
        for stream in streams:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(IMAGE, "bgr24")) + stream.encode())
    data = bytearray(path.read_bytes())
    data[data.index(b"tkhd") + 7], data[data.rindex(b"tkhd") + 7] = 2, 3  # bit 0 is "enabled"
    path.write_bytes(data)
    assert next(read_video(path, grey=True))[0].shape == (32, 32)


@pytest.mark.parametrize("name", ["x.gif", "x.webp", "x.png"])
def test_an_animation_is_a_video(tmp_path, name):
    first, *rest = (Image.fromarray(cv2.add(IMAGE[..., ::-1].copy(), (step,) * 4)) for step in (0, 2, 4))
    first.save(tmp_path / name, save_all=True, append_images=rest, duration=[50, 200, 50], lossless=True)
    assert_frames_match(list(read_video(tmp_path / name)), [0, 50, 250])
    assert read_header(tmp_path / name).frames == 3


def test_a_title_may_be_in_any_encoding(tmp_path):
    path = encode_video(tmp_path / "x.mp4")
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert_frames_match(list(read_video(path)))


def test_a_missing_decoder_is_not_reported_as_damage(tmp_path):
    path = encode_video(tmp_path / "x.mkv")
    path.write_bytes(path.read_bytes().replace(b"V_MPEG4/ISO/AVC", b"V_NOT/YET/KNOWN"))
    assert read_until_error(path, "has a codec that PyAV") == 0


@pytest.fixture
def dropping_server():
    """Serves bytes at a URL with a password in its path, but drops the connection at 92%."""
    state = SimpleNamespace()

    def handle_request(handler):
        data = state.data
        start = int(handler.headers["Range"][6:].partition("-")[0]) if state.resumes else 0
        handler.send_response(206 if state.resumes else 200)
        if state.resumes:
            handler.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        handler.send_header("Content-Length", str(len(data) - start))
        handler.end_headers()
        drop_offset = int(0.92 * len(data))
        handler.wfile.write(data[start : drop_offset if start < drop_offset else None])

    def serve_bytes(data: bytes, resumes: bool) -> str:
        state.data, state.resumes = data, resumes
        return f"http://127.0.0.1:{port}/password=hunter2"

    with serve_http(handle_request) as port:
        yield serve_bytes


@pytest.mark.parametrize(
    ("name", "options"), [("x.mp4", {"options": INDEX_FIRST}), ("x.mkv", {}), ("x.ts", {})]
)
def test_a_download_that_drops_is_resumed_or_reported(tmp_path, dropping_server, name, options):
    data = encode_video(tmp_path / name, **options).read_bytes()
    assert_frames_match(list(read_video(dropping_server(data, resumes=True))))
    assert 50 < read_until_error(dropping_server(data, resumes=False), r"\d/\.\.\. is cut short") < 60


def test_no_traceback_holds_a_password(dropping_server):
    with pytest.raises(InputError, match="gives no video") as caught:
        read_header(dropping_server(b"", resumes=False))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("rtsp://ada:p@ss@camera:554/live?key=a", "rtsp://camera:554/..."),
        ("rtsp://camera/user=admin&password=x&channel=1", "rtsp://camera/..."),
        ("rtsp://camera/user=admin_password=x.mp4", "rtsp://camera/..."),
        ("rtsp://ada:12/34@camera/live", "rtsp://..."),
        ("rtsp://ada:12?34@camera/live", "rtsp://..."),
        ("rtsp://ada:x@y/z@camera/live", "rtsp://..."),
        ("rtsp://ada:password/live", "rtsp://..."),
        ("https://[::1]:8/token/clip.mp4?key=a#b", "https://[::1]:8/.../clip.mp4"),
        ("http://host/clip.mp4", "http://host/clip.mp4"),
        ("http://host/", "http://host"),
        ("what?@.mp4", "what?@.mp4"),
    ],
)
def test_a_url_is_named_without_its_secrets(source, name):
    assert redact_location(source) == name
