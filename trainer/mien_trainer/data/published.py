"""Readers for published data sets, each recognised by its file names. A reader yields nothing for another set."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np

from mien.errors import InputError
from mien.labels import EXPRESSIONS, NEUTRAL, fold_text, normalize_label
from mien_trainer.data.files import Files
from mien_trainer.data.label_directories import is_generic_name
from mien_trainer.data.rows import SPLITS, Row, is_media, is_video

FER_FILE_PATTERN = r"(?:fer2013|icml_face_data)\.csv"
FER_SIDE = 48

_CK_KEY_FRAME_COUNT = 3  # at each end of a sequence (section 6.1)
_CK_LABELS = dict(zip((1, 3, 4, 5, 6, 7), EXPRESSIONS[1:], strict=True))  # 2 is contempt
_RAF_LABELS = dict(enumerate(("surprise", "fear", "disgust", "happiness", "sadness", "anger", NEUTRAL), 1))
_AFFECTNET_LABELS = dict(enumerate((NEUTRAL, "happiness", "sadness", "surprise", "fear", "disgust", "anger")))
_BP4D_LAST_SUBJECTS = {"F": 23, "M": 18}
_RAVDESS_LABELS = (NEUTRAL, "calm", "happiness", "sadness", "anger", "fear", "disgust", "surprise")
_FER_LABELS = dict(zip("0123456", (*EXPRESSIONS[1:], NEUTRAL), strict=True))
_PEDFE_LABELS = dict(zip("rdpfts", EXPRESSIONS[1:], strict=True))  # the initials of the Italian words
_LABELS_BY_INITIALS = {label[:2]: label for label in EXPRESSIONS} | {"af": "fear"}


def read_ck(files: Files) -> Iterator[Row]:
    sequences = defaultdict(list)
    for name, subject, sequence in _match_names(files, r"(S\d{3})/(\d{3})/S\d{3}_\d{3}_\d{8}\.png"):
        sequences[subject, sequence].append(name)
    codes = list(_match_names(files, r"(S\d{3})/(\d{3})/S\d{3}_\d{3}_\d{8}_emotion\.txt"))
    if sequences and not codes:
        raise InputError(
            f"{files.root} has CK+'s images but not its labels; give the directory that also has Emotion/"
        )
    for name, subject, sequence in codes:
        with files.open_text(name) as text:
            try:
                label = _CK_LABELS.get(round(float(text.read(100))))
            except ValueError, OverflowError:
                raise InputError(f"{files.root / name} should hold one number; copy it again") from None
        if label is None:
            continue
        paths = sequences[subject, sequence]
        count = min(_CK_KEY_FRAME_COUNT, len(paths) // 2)
        frame_labels = [NEUTRAL] * count + [""] * (len(paths) - 2 * count) + [label] * count
        for frame, (path, frame_label) in enumerate(zip(paths, frame_labels, strict=True)):
            yield Row(path, frame_label, subject, clip=sequence, time_s=frame / 30)


def read_bu4dfe(files: Files) -> Iterator[Row]:
    pattern = r"([FM]\d{3})/(Angry|Disgust|Fear|Happy|Sad|Surprise)/(\d+)\.jpg"
    for name, subject, label, frame in _match_names(files, pattern):
        yield Row(name, normalize_label(label), subject, clip=label, time_s=int(frame) / 25)


def read_bp4d(files: Files) -> Iterator[Row]:
    """BP4D+ names its files alike, but has more people and ten tasks: its eighth is pain, and its tenth disgust."""
    frames = list(_match_names(files, r"([FM])(\d{3})/T(\d\d?)/(\d{3,4})\.jpg"))
    is_plus = re.search(r"bp4d.?(\+|plus)", files.root.name.lower()) or any(
        int(task) > 8 or int(number) > _BP4D_LAST_SUBJECTS[sex.upper()] or "bp4d+" in name.lower()
        for name, sex, number, task, _ in frames
    )
    labels = {"1": "happiness", "10" if is_plus else "8": "disgust"}
    for name, sex, number, task, frame in frames:
        yield Row(name, labels.get(task, ""), sex + number, clip=task, time_s=int(frame) / 25)


def read_feed(files: Files) -> Iterator[Row]:
    """The layout is EXPRESSION/SUBJECT_N/FRAME, and expressions are matched by their first three letters."""
    pattern = r"(ang|dis|fea|hap|neu|sad|sur)\w*/(\d{4})_(\d)/[^/]*?(\d+)\.\w+"
    for name, label, subject, sequence, frame in _match_names(files, pattern):
        if is_media(name):
            clip, time_s = f"{label} {sequence}", int(frame) / 25
            yield Row(name, _LABELS_BY_INITIALS[label[:2].lower()], subject, clip=clip, time_s=time_s)


def read_oulu(files: Files) -> Iterator[Row]:
    """A person has a clip of each expression for each camera and lighting."""
    pattern = r"(P\d{3})/(Anger|Disgust|Fear|Happiness|Sadness|Surprise)/(\d{3})\.jpe?g"
    for name, subject, label, frame in _match_names(files, pattern):
        yield Row(name, normalize_label(label), subject, clip=name.rpartition("/")[0], time_s=int(frame) / 25)


def read_ck48(files: Files) -> Iterator[Row]:
    """CK+'s last frames in label folders. Kaggle's zip holds each of them twice."""
    pattern = rf"(?:({'|'.join(SPLITS)})/)?([a-z]+)/((S\d{{3}})_\d{{3}}_\d{{8}})\.\w+"
    for name, split, label, _, subject in {
        matches[3]: matches for matches in _match_all_media(files, pattern)
    }.values():
        if not is_generic_name(label):
            yield Row(name, normalize_label(label), subject, split=SPLITS[split.lower()] if split else "")


def read_jaffe(files: Files) -> Iterator[Row]:
    for name, subject, label in _match_all_media(files, r"([A-Z]{2})\.(AN|DI|FE|HA|NE|SA|SU)\d\.\d+\.[\w.]+"):
        yield Row(name, _LABELS_BY_INITIALS[label.lower()], subject)


def read_raf(files: Files) -> Iterator[Row]:
    """The basic expressions. An aligned crop is preferred, since it says which of a photo's faces is meant."""
    pattern = r"(?:(\w+)/)?((train|test)_\d{4,5})(_aligned)?\.jpg"
    matches = [match for match in _match_names(files, pattern) if "compound/" not in match[0].lower()]
    codes = {
        stem: directory
        for _, directory, stem, _, aligned in matches
        if aligned and directory and directory.isdecimal()
    }
    for (name,) in _match_names(files, r"(?<!compound/)EmoLabel/list_patition_label\.txt"):
        with files.open_text(name) as text:
            codes |= dict(re.findall(r"(\w+)\.jpg\s+(\d+)", text.read()))
    if not codes and any(
        aligned and directory in (None, "aligned") for _, directory, _, _, aligned in matches
    ):
        raise InputError(
            f"{files.root} has RAF-DB's images but not its labels; give the directory with EmoLabel/"
        )
    if not set(map(int, codes.values())) <= _RAF_LABELS.keys():
        raise InputError(f"{files.root} is RAF-DB's compound set; give its basic set, or write a manifest")
    preferred_matches = {match[2]: match for match in sorted(matches, key=lambda match: bool(match[4]))}
    for name, _, stem, split, _ in (preferred_matches[stem] for stem in codes if stem in preferred_matches):
        yield Row(name, _RAF_LABELS[int(codes[stem])], split=split.lower())


def read_affectnet(files: Files) -> Iterator[Row]:
    """The release of 224 px crops. Contempt is skipped."""
    if any(_match_names(files, r"Manually_Annotated_(?:Images|file_lists)/.+")):
        raise InputError(
            f"{files.root} is AffectNet's full release; give train_set and val_set, or a manifest"
        )
    for name, split, number in _match_names(files, r"(?:(train|val)_set/)?annotations/(\d+)_exp\.npy"):
        with files.open_binary(name) as file:
            try:
                label = _AFFECTNET_LABELS.get(int(np.load(file).item()), "")
            except ValueError, EOFError:
                raise InputError(f"{files.root / name} should hold one number; copy it again") from None
        if image := files.find_file(f"{name.rpartition('annotations/')[0]}images/{number}.jpg"):
            yield Row(image, label, split=(split or "").lower())


def read_kdef(files: Files) -> Iterator[Row]:
    """The full profiles are skipped: they show half of the landmarks."""
    for name, subject, label, pose_bin in _match_names(
        files, r"[AB]([FM]\d\d)(AF|AN|DI|HA|NE|SA|SU)(HL|S|HR)\.JPG"
    ):
        yield Row(name, _LABELS_BY_INITIALS[label.lower()], subject, pose_bin=pose_bin)


def read_ravdess(files: Files) -> Iterator[Row]:
    """Each recording is published with and without sound, and is read once."""
    pattern = r"0[12]-(0[12]-0([1-8])-\d\d-\d\d-\d\d-(\d\d))\.mp4"
    recordings = {
        sequence: (name, code, actor) for name, sequence, code, actor in _match_names(files, pattern)
    }
    for name, code, actor in recordings.values():
        yield Row(name, _RAVDESS_LABELS[int(code) - 1], actor)


def read_crema_d(files: Files) -> Iterator[Row]:
    for name, actor, label in _match_names(files, r"(\d{4})_[A-Z]{3}_(ANG|DIS|FEA|HAP|NEU|SAD)_\w{1,2}\.\w+"):
        if is_video(name):
            yield Row(name, _LABELS_BY_INITIALS[label[:2].lower()], actor)


def read_pedfe(files: Files) -> Iterator[Row]:
    """Genuine (g) and posed (s) clips alike. A clip that is present in several directories is read once."""
    pattern = r"((\d+)_([rdpfts])[gs]_\d+)\.\w+"
    clips = {match[1].lower(): match for match in _match_all_media(files, pattern) if is_video(match[0])}
    for name, _, subject, initial in clips.values():
        yield Row(name, _PEDFE_LABELS[initial.lower()], subject)


def read_fer(files: Files, file_name: str = "") -> Iterator[Row]:
    """With fer2013new.csv beside it, a label is one that most of FER+'s voters chose."""
    names = [file_name] if file_name else [name for (name,) in _match_names(files, FER_FILE_PATTERN)]
    for name in names[:1]:
        votes_name = files.find_file("".join(name.rpartition("/")[:2]) + "fer2013new.csv")
        with files.open_text(name) as text:
            try:
                votes = _read_fer_plus_labels(files, votes_name) if votes_name else repeat(None)
                for number, (record, majority_label) in enumerate(
                    zip(csv.DictReader(text, skipinitialspace=True), votes, strict=bool(votes_name))
                ):
                    pixels = np.array(record["pixels"].split(), np.uint8).reshape(FER_SIDE, FER_SIDE)
                    yield Row(
                        f"{name}/{number}",
                        _FER_LABELS[record["emotion"]] if majority_label is None else majority_label,
                        split=SPLITS[fold_text(record["Usage"])],
                        content=b"P5 %d %d 255\n" % pixels.shape + pixels.tobytes(),
                    )
            except (KeyError, ValueError, TypeError, AttributeError, OverflowError, csv.Error) as error:
                message = f"{files.root / name}, or its votes, is not as published ({error}); copy both again"
                raise InputError(message) from error


def _read_fer_plus_labels(files: Files, name: str) -> list[str]:
    with files.open_text(name) as text:
        records = list(csv.DictReader(text))
    vote_columns = (*EXPRESSIONS, "contempt", "unknown", "NF")
    votes = np.array([[int(record[column]) for column in vote_columns] for record in records])
    has_majority = 2 * votes[:, : len(EXPRESSIONS)] > votes.sum(axis=1, keepdims=True)
    return [EXPRESSIONS[row.argmax()] if row.any() else "" for row in has_majority]


def _match_names(files: Files, pattern: str) -> Iterator[tuple[str, ...]]:
    """Yield each file name that end_frame_count in `pattern`, followed by the pattern's groups."""
    suffix_pattern = re.compile(f"(?:^|/){pattern}$", re.IGNORECASE)
    return ((name, *match.groups()) for name in files.names if (match := suffix_pattern.search(name)))


def _match_all_media(files: Files, pattern: str) -> list[tuple[str, ...]]:
    """Return the matches if nearly all media files match. A few among the user's frame_label files are not the set."""
    matches = [match for match in _match_names(files, pattern) if is_media(match[0])]
    return matches if matches and len(matches) >= 0.95 * sum(map(is_media, files.names)) else []


READERS: tuple[Callable[[Files], Iterator[Row]], ...] = (
    *(read_ck, read_bu4dfe, read_bp4d, read_feed, read_oulu, read_ravdess, read_crema_d, read_pedfe),  # clips
    *(read_ck48, read_kdef, read_jaffe, read_raf, read_affectnet, read_fer),  # single images
)
