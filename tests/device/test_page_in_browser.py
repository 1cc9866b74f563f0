"""The live page as Chromium renders it. The tests share one browser."""

import itertools
import signal
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from device import browser
from device.fakes import FakeModel, frame, wait_until, write_video
from device.viewers import build_result, find_message, read_events, read_page_url
from mien import Box, Event
from mien_device.page import channel, routes, viewer
from mien_device.page.server import LivePage
from mien_device.prompter import is_prompt_visible
from mien_device.sources.source import Source

pytestmark = pytest.mark.skipif(not browser.CHROMIUM, reason="needs Chromium")

MARKUP = "<img src=x onerror=alert(1)>"
CAMERA = Source("<b>camera</b>", "live", list)
MODEL = FakeModel()
MODEL.labels = ("neutral", MARKUP, "__proto__")
MODEL.actions = ("eyeBlinkLeft", "eyeBlinkRight", "jawOpen")
MODEL.gestures = (
    "blink",
    "<b>brow</b>",
    "wink_left",
    "wink_right",
    "eyes_closed",
    "brows_raised",
    "mouth_open",
)
MODEL.gestures += ("smile", "nod", "shake", "speaking")
[NEAR], [FAR] = MODEL.analyze(frame("h")), MODEL.analyze(frame("s"))
NEAR = replace(NEAR, actions={"eyeBlinkLeft": 0.9, "eyeBlinkRight": 0.2, "jawOpen": 0.5})
FAR = replace(FAR, id=1, box=FAR.box._replace(x=2, w=20))


@pytest.fixture(scope="module")
def shared_tab(tmp_path_factory):
    with browser.open_tab(tmp_path_factory.mktemp("chromium")) as tab:
        yield tab


@pytest.fixture
def tab(shared_tab):
    yield shared_tab
    shared_tab.open_url("about:blank")


@pytest.fixture
def create_page(monkeypatch):
    """Frames arrive only when a test sends them, so the server's timeout is off."""
    monkeypatch.setenv("MIEN_TOKEN", "a token for the test")
    monkeypatch.setattr(channel, "STALL_MARGIN_S", 1000)
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(LivePage(MODEL, "127.0.0.1", 0, **options))


@pytest.fixture
def page(create_page):
    return create_page()


@pytest.fixture(autouse=True)
def disable_frame_timeout(request, monkeypatch):
    """The browser's timeout is a multiple of the reported frame period."""
    if request.function is not test_a_late_image_does_not_look_live:
        monkeypatch.setattr(channel.Channel, "_compute_fps", lambda _: 0.001)


def send_frames(page, start_s: int, end_s: int, *faces, step=2, source=CAMERA, pixels=None, **fields) -> None:
    """Send a frame every `step` tenths of a second."""
    pixels = frame("h") if pixels is None else pixels
    for index in range(10 * start_s + step, 10 * end_s + 1, step):
        page.write_result(build_result(source, index, index / 10, faces, pixels, **fields))


def send_gesture(page, label: str, start_s: float, end_s: float | None = None) -> None:
    page.write_event(CAMERA, Event(0, label, "began", start_s, 0.0), "gesture")
    if end_s is not None:
        page.write_event(CAMERA, Event(0, label, "ended", end_s, end_s - start_s), "gesture")


def get_bar_widths(tab, selector: str) -> str:
    fills = f"[...document.querySelectorAll('{selector} .track > div')]"
    return tab.evaluate(f"{fills}.map((fill) => fill.style.width).join(' ')")


def get_font_size_px(tab, selector: str) -> float:
    style = f"getComputedStyle(document.querySelector('{selector}'))"
    return tab.evaluate(f"parseFloat({style}.fontSize) * visualViewport.scale")


def format_preview_pixel(x: float, y: float) -> str:
    """JavaScript for the blue value at (x, y) of the 96 × 72 frame as it is displayed."""
    return f"preview.getContext('2d').getImageData(preview.width * {x / 96}, preview.height * {y / 72}, 1, 1).data[2]"


def format_is_plotted(age_s: float) -> str:
    x = f"timeline.width * (1 - {age_s} / 15)"
    return f"(timeline.getContext('2d').getImageData({x}, timeline.height / 2, 1, 1).data[3] > 0)"


def is_inside(rectangle: dict, size: tuple[int, int]) -> bool:
    return (
        min(rectangle["left"], rectangle["top"]) >= 0
        and rectangle["right"] <= size[0]
        and rectangle["bottom"] <= size[1]
    )


def have_overlap(rectangles: list[dict]) -> bool:
    return any(
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
        for a, b in itertools.combinations(rectangles, 2)
    )


def test_a_face_is_shown_as_text_and_bars_that_fit_a_phone(tab, page):
    send_gesture(page, "<b>brow</b>", 0.1)
    send_frames(page, 0, 1, NEAR)
    tab.open_url(page.url)
    tab.wait_for_text(".tag", MARKUP)
    texts = [tab.get_text(selector) for selector in ("#label", "#source", "#gestures .active", "#lanes")]
    assert texts == [MARKUP, CAMERA.name, "<b>brow</b>", "<b>brow</b>"]
    assert tab.evaluate("document.querySelectorAll('img, b').length") == 0
    assert get_bar_widths(tab, "#probabilities") == "10% 80% 10%"
    assert get_bar_widths(tab, "#actions") == "90% 20% 50%"
    assert (tab.evaluate("document.documentElement.scrollWidth"), get_font_size_px(tab, ".tag")) == (360, 15)
    assert tab.evaluate(format_preview_pixel(1, 70)) == 128
    send_frames(page, 1, 2, replace(NEAR, covered=("eyes",)))
    tab.wait_for_text("#covered", "eyes covered")
    assert get_bar_widths(tab, "#actions") == "0% 0% 50%"
    send_frames(page, 2, 4)
    tab.wait_for_text("#detail", "too small")


@pytest.mark.parametrize("mirror", [False, True])
def test_the_image_gaze_and_tag_are_mirrored_together_but_not_text(tab, create_page, mirror):
    page, pixels = create_page(mirror=mirror), np.zeros((72, 96, 3), np.uint8)
    pixels[:, 80:] = 100
    landmarks = np.full((68, 2), 19.5, np.float32)
    face = replace(FAR, box=Box(5, 20, 30, 30), landmarks=landmarks, roll_deg=0.0)
    send_frames(page, 0, 1, replace(face, gaze_yaw_deg=90.0, gaze_pitch_deg=0.0), pixels=pixels)
    tab.open_url(page.url)
    tab.wait_for_text("#detail", "gaze: yaw 90° · pitch 0°")
    stripe, gaze_tip, behind_eye = (
        tab.evaluate(format_preview_pixel(96 - x if mirror else x, 20)) for x in (90, 20 + 0.7 * 30, 10)
    )
    assert (stripe, gaze_tip, behind_eye) == (100, 255, 0)
    [tag] = tab.get_rectangles(".tag")
    assert (tag["left"] > 180, tab.evaluate("getComputedStyle(stage).transform")) == (mirror, "none")


def test_each_gesture_has_its_own_named_lane(tab, page):
    labels = MODEL.gestures[2:8]
    for label in labels:
        send_gesture(page, label, 1.0, 4.0)
    send_gesture(page, "blink", 4.9, 5.0)
    send_frames(page, 0, 5, NEAR)
    tab.open_url(page.url)
    tab.wait_for_text("#lanes", "blink")
    assert tab.get_text("#lanes").split() == [*labels, "blink"]
    names, tracks, intervals = (
        tab.get_rectangles(f"#lanes .lane > {selector}") for selector in ("span", "div", "div > div")
    )
    assert not have_overlap(names + intervals)
    assert all(0 <= name["left"] < name["right"] <= tracks[0]["left"] for name in names)
    durations_s = [15 * interval["width"] / tracks[0]["width"] for interval in intervals]
    assert durations_s == pytest.approx([3.0] * 6 + [0.1], abs=0.15)


def test_no_gesture_stays_highlighted_after_the_end(tab, page):
    send_gesture(page, "smile", 0.1, 1.0)
    send_frames(page, 0, 1, NEAR)
    tab.open_url(page.url)
    tab.wait_for_text("#gestures .active", "smile")
    page.set_outcome("finished", ["Finished."])
    tab.wait_for_text("#state", "finished")
    assert (tab.get_rectangles("#gestures .active"), tab.get_text("#label")) == ([], MARKUP)


@pytest.mark.parametrize("size", [browser.PHONE_PORTRAIT, browser.PHONE_LANDSCAPE])
def test_a_phone_shows_the_image_and_every_gesture_at_any_scroll_position(tab, page, size):
    send_frames(page, 0, 1, NEAR)
    tab.open_url(page.url, size)
    tab.wait_for_text("#label", MARKUP)
    for scroll_px in (0, 10_000):
        tab.evaluate(f"scrollTo(0, {scroll_px})")
        rectangles = tab.get_rectangles("#preview, #gestures > *")
        assert [is_inside(rectangle, size) for rectangle in rectangles] == [True] * (1 + len(MODEL.gestures))
    assert tab.evaluate("scrollY") > 0


def test_the_tags_of_adjacent_faces_do_not_overlap(tab, page):
    send_frames(
        page, 0, 1, *(replace(FAR, id=index, box=Box(30 + 8 * index, 30, 8, 8)) for index in range(5))
    )
    tab.open_url(page.url)
    tab.wait_for_text("#tags", "#4")
    rectangles = tab.get_rectangles(".tag")
    assert (len(rectangles), have_overlap(rectangles), tab.get_text("#tags").count("#")) == (5, False, 5)


def test_the_chosen_face_is_kept_through_an_absence_and_a_reload(tab, page):
    send_frames(page, 0, 4, NEAR, FAR)
    tab.open_url(page.url)
    tab.wait_for_text("#label", MARKUP)
    tab.evaluate("document.querySelector('#faces :last-child').click()")
    tab.wait_for_text("#label", "__proto__")
    send_frames(page, 4, 7, NEAR)
    tab.wait_for_text("#label", "#1 is away")
    tab.wait_until(f"!{format_is_plotted(2.5)}")
    send_frames(page, 7, 9, NEAR, FAR)
    for _ in range(2):
        tab.wait_for_text("#label", "__proto__")
        tab.wait_until(f"{format_is_plotted(1)} && !{format_is_plotted(3.5)} && {format_is_plotted(7)}")
        tab.open_url(page.url)


def test_the_keyboard_keeps_its_focus_and_a_face_with_a_new_id_is_followed(tab, page):
    send_frames(page, 0, 1, NEAR, FAR)
    tab.open_url(page.url)
    tab.wait_for_text("#label", MARKUP)
    tab.evaluate("document.querySelector('#faces :last-child').focus()")
    tab.press_enter()
    tab.wait_for_text("#label", "__proto__")
    assert tab.get_text("#faces :focus") == "#1"
    send_frames(page, 1, 3, NEAR)
    send_frames(page, 3, 4, NEAR, replace(FAR, id=2))
    tab.wait_for_text("#faces [aria-pressed=true]", "#2")
    assert tab.get_text("#label") == "__proto__"


def test_a_slow_camera_has_a_timeline(tab, page):
    send_frames(page, 0, 10, NEAR, step=20)
    tab.open_url(page.url)
    tab.wait_until(format_is_plotted(3))


def test_calibrate_applies_to_the_chosen_face_and_its_caption_follows_the_state(tab, page):
    send_frames(page, 0, 1, NEAR, FAR)
    tab.open_url(page.url)
    tab.wait_for_text("#calibrate", "#0")
    tab.evaluate("document.querySelector('#tags :last-child').click()")
    tab.wait_for_text("#calibrate", "#1")
    tab.evaluate("calibrate.click()")
    request = wait_until(lambda: page.calibration.pop_pending(CAMERA.name))
    request.face_count.set_result(1)
    assert request.face_id == 1
    stages = [
        ({1: "gathering"}, "Keep your face"),
        ({1: "complete"}, "Calibrated"),
        ({0: "complete"}, "Press"),
    ]
    for time_s, (calibration, caption) in enumerate(stages, 1):
        send_frames(page, time_s, time_s + 1, NEAR, FAR, calibration=calibration)
        tab.wait_for_text("#calibrated", caption)


def test_a_disabled_calibrate_button_gives_the_reason(tab, page):
    tab.open_url(page.url)
    steps = {
        "not in view": lambda: send_frames(page, 0, 1),
        "no frames": lambda: page.mark_stalled(CAMERA, None),
        "still images": lambda: send_frames(page, 0, 1, NEAR, step=10, source=Source("a.jpg", "image", list)),
        "has ended": lambda: page.set_outcome("finished", []),
    }
    for reason, run_step in steps.items():
        run_step()
        tab.wait_for_text("#calibrated", reason)
        assert tab.evaluate("calibrate.disabled")


def test_a_late_image_does_not_look_live(tab, page, monkeypatch):
    send_frames(page, 0, 1, NEAR)
    tab.open_url(page.url)
    tab.wait_until(f"{format_preview_pixel(1, 70)} === 128")
    monkeypatch.setattr(viewer.Viewer, "is_frame_due", lambda *_: False)
    send_frames(page, 1, 2, NEAR)
    tab.wait_for_text("#state", "picture delayed")
    assert (tab.evaluate("getComputedStyle(stage).opacity"), tab.get_text("#tags")) == ("0.35", "")


def test_a_source_can_be_chosen_and_a_dead_one_gives_its_reason(tab, create_page):
    door = Source("door", "live", list)
    page = create_page(live_sources=[CAMERA, door])
    send_frames(page, 0, 1, NEAR)
    page.mark_stalled(door, "door is unplugged")
    tab.open_url(page.url)
    tab.wait_for_text("#label", MARKUP)
    tab.evaluate("sources.value = 'door'; sources.dispatchEvent(new Event('change'))")
    tab.wait_for_text("#notes", "door is unplugged")
    tab.wait_until("stage.hidden")
    send_frames(page, 0, 1, FAR, source=door)
    tab.wait_for_text("#label", "__proto__")
    assert (tab.evaluate("notes.textContent"), tab.evaluate("sources.value")) == ("", "door")


def test_a_prompt_is_on_the_screen_and_is_confirmed_only_while_the_tab_is_visible(tab, page):
    send_frames(page, 0, 1, NEAR)
    page.show_prompt("[1/14] Show sadness: raise your inner brows and turn your mouth down")
    tab.open_url(page.url, browser.PHONE_LANDSCAPE)
    tab.wait_for_text("#prompt", "sadness")
    assert is_inside(tab.get_rectangles("#prompt")[0], browser.PHONE_LANDSCAPE)
    for hidden in (False, True, False):
        tab.set_hidden(hidden)
        wait_until(lambda hidden=hidden: is_prompt_visible(page.get_prompt_shown_s()) != hidden)


def test_a_scrolled_phone_shows_what_was_saved_when_the_video_runs_out(tab, spawn, tmp_path):
    video = write_video(tmp_path / "x.avi", "n" * 30 + "h" * 20)
    options = "--labels", "happiness", "--seconds", 0.5, "--serve", "--port", 0
    process = spawn("record", "set", "--source", video, *options)
    tab.open_url(read_page_url(process))
    tab.wait_until("document.getElementById('prompt').innerText || notes.innerText")
    tab.evaluate("document.querySelector('main').style.paddingBottom = '2000px'; scrollTo(0, 500)")
    tab.wait_for_text("#notes", "Saved 1 take")
    assert "ended after 1 of 2 takes" in tab.get_text("#notes")
    assert tab.get_text("#notes code") == "mien train set --adapt --out own.mien"
    assert (is_inside(tab.get_rectangles("#notes")[0], browser.PHONE_PORTRAIT), process.wait(20)) == (True, 1)


def test_each_rejection_gives_its_own_reason_in_readable_type(tab, page):
    tab.open_url(page.url.partition("?")[0])
    tab.wait_for_text("#notes", "needs its token")
    assert get_font_size_px(tab, "#notes") >= 15
    with ExitStack() as subscribers:
        for _ in range(routes.MAX_VIEWERS):
            find_message(subscribers.enter_context(closing(read_events(page.url))), "status")
        tab.open_url(page.url)
        tab.wait_for_text("#notes", "32 viewers")
    tab.wait_for_text("#state", "starting")


def test_a_server_that_hangs_or_stops_is_not_shown_as_live(tab, spawn):
    process = spawn("run", "camera", "--serve", "--port", 0, "--out", "faces.csv")
    tab.open_url(read_page_url(process))
    tab.wait_for_text("#state", "fps")
    process.send_signal(signal.SIGSTOP)
    tab.wait_for_text("#state", "not responding")
    assert ("happiness" in tab.get_text("#label"), get_bar_widths(tab, "#probabilities")) == (
        False,
        "0% 0% 0%",
    )
    process.send_signal(signal.SIGCONT)
    tab.wait_for_text("#label", "happiness")
    process.terminate()
    assert process.wait(20) == 0
    tab.wait_for_text("#notes", "faces.csv")
    assert tab.get_text("#state") == "stopped"
