"""Resolving command-line arguments to sources."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from mien.directories import list_files
from mien.errors import InputError
from mien.imagefile import IMAGE_SUFFIXES, decode_image_frames, is_animated
from mien.video.container import VideoHeader
from mien.videofile import VIDEO_SUFFIXES, decode_video, is_url, read_header, redact_location
from mien_device.sources.background import call_in_background, iterate_in_background
from mien_device.sources.camera import read_camera
from mien_device.sources.live import consume_packets
from mien_device.sources.network import NetworkStream, probe_url, report_unused_fps
from mien_device.sources.playback import play_in_real_time
from mien_device.sources.reader import Reader
from mien_device.sources.source import Capture, Frames, Source, SourceStatus
from mien_device.sources.transform import transform_frames

DEMO_CLIP = Path(__file__).parents[1] / "demo.mp4"

_FILE_SUFFIXES = VIDEO_SUFFIXES - {".mjpeg", ".mjpg", ".ts", ".flv"}  # cameras use these four as well
_CAMERA_PATTERN = re.compile(r"camera(?::(\d+))?")


def find_sources(arguments: Iterable[str], capture: Capture) -> list[Source]:
    """Return either live sources, whose names are unique, or files."""
    arguments = list(arguments)
    camera_indices = [int(match[1] or 0) for match in map(_CAMERA_PATTERN.fullmatch, arguments) if match]
    for index, count in Counter(camera_indices).items():
        if count > 1:
            raise InputError(f"camera:{index} is given {count} times; a camera can be opened only once")
    resolver = _Resolver(capture)
    sources = [source for argument in arguments for source in resolver.resolve_argument(argument)]
    live_names = [source.name for source in sources if source.kind == "live"]
    if live_names and len(live_names) < len(sources):
        raise InputError(f"{live_names[0]} is live and never ends, so it cannot be mixed with files")
    if capture.rotate_deg or capture.flip:
        return [
            replace(source, frames=partial(transform_frames, source.frames, capture)) for source in sources
        ]
    return sources


def find_video_source(argument: str, capture: Capture) -> Source:
    sources = find_sources([argument], capture)
    if len(sources) > 1 or sources[0].kind == "image":
        raise InputError(f"{argument} is not a camera or one video; give `camera`, a video file or a URL")
    return sources[0]


class _Resolver:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._has_reported_fps = False
        self._name_counts: Counter[str] = Counter()

    def resolve_argument(self, argument: str) -> list[Source]:
        if argument == "demo":
            return [self._create_file_source(argument, DEMO_CLIP)]
        if match := _CAMERA_PATTERN.fullmatch(argument):
            status = SourceStatus()
            frames = partial(read_camera, int(match[1] or 0), self._capture, status)
            return [Source(argument, "live", frames, status=status)]
        if is_url(argument):
            return [self._create_url_source(argument)]
        path = Path(argument)
        if path.is_dir():
            suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
            files = [path / name for name in list_files(path) if _get_suffix(name) in suffixes]
            if not files:
                raise InputError(f"{argument} holds no images or videos")
            return [self._create_file_source(str(file), file) for file in files]
        if path.exists() and not path.is_file():
            raise InputError(
                f"{argument} is a device or a pipe; give a file, a URL, or `camera` for a camera"
            )
        return [self._create_file_source(argument, path)]

    def _create_file_source(self, name: str, path: Path) -> Source:
        if _get_suffix(path.name) in IMAGE_SUFFIXES and not is_animated(path):
            return Source(name, "image", partial(decode_image_frames, path), path)
        return Source(name, "video", partial(self._decode_video, name, path), path)

    def _create_url_source(self, url: str) -> Source:
        """A file on a web server is read in full. Any other URL is live."""
        name, capture, header = self._create_unique_name(url), self._capture, self._probe_http_url(url)
        if header and not header.is_live:
            return Source(name, "video", lambda: iterate_in_background(self._decode_video(name, url)), url)
        status, connect = SourceStatus(), NetworkStream(url, name, capture.fps).read_packets
        create_reader = partial(Reader, name, connect, status, capture.retry_at_start)
        source = Source(name, "live", lambda: consume_packets(create_reader()), status=status)
        if header and header.is_segmented:  # or else the wait for each segment would count as a stall
            return replace(source, frames=partial(play_in_real_time, source))
        return source

    def _create_unique_name(self, url: str) -> str:
        """Two URLs may differ only in the parts that their names omit."""
        name = redact_location(url)
        self._name_counts[name] += 1
        return f"{name} ({count})" if (count := self._name_counts[name]) > 1 else name

    def _probe_http_url(self, url: str) -> VideoHeader | None:
        """Return None for another protocol, or for what is presumably a camera that is offline."""
        if not url.lower().startswith(("http://", "https://", "file://")):
            return None
        if _get_suffix(url) in IMAGE_SUFFIXES:
            raise InputError(f"{redact_location(url)} is an image; download it, and give the file")
        try:
            return call_in_background(partial(probe_url, url, self._capture.fps))
        except InputError:
            if not self._capture.retry_at_start or _get_suffix(url) in _FILE_SUFFIXES:
                raise
            return None

    def _decode_video(self, name: str, location: Path | str) -> Frames:
        fps = self._capture.fps
        if fps and not self._has_reported_fps and read_header(location).has_timestamps:
            self._has_reported_fps = True
            report_unused_fps(name, fps)
        yield from decode_video(location, fps)


def _get_suffix(name: str) -> str:
    return Path(name.partition("?")[0] if is_url(name) else name).suffix.lower()
