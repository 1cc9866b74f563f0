"""The `.mien` format: what is written reads back, and what is wrong is refused in one line."""

import json
import shutil
import subprocess
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import golden
import mien
import photos
import toys
from mien.component import ModelComponent
from mien.storage import modelfile
from mien.storage.modelfile import HEADER
from mien_export import binary, save, to_bytes

CONTENT = to_bytes(toys.create_model(kind="pcrf", complete=False), deflate=False)
INDEX_SIZE = HEADER.unpack_from(CONTENT)[-1]


def assert_same(first, second):
    assert type(first) is type(second)
    if isinstance(first, ModelComponent):
        assert_same(tuple(first.get_fields().values()), tuple(second.get_fields().values()))
    elif isinstance(first, tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(first, second, strict=True)


def replace_index(text, version=modelfile.FORMAT_VERSION):
    """The file with another index, and a header to match."""
    body = text.ljust(modelfile.align_offset(HEADER.size + len(text)) - HEADER.size, b"\0")
    body += CONTENT[modelfile.align_offset(HEADER.size + INDEX_SIZE) :]
    return add_header(body, len(text), version)


def add_header(body, index_size, version=modelfile.FORMAT_VERSION):
    sizes = HEADER.size + len(body), index_size
    checked = HEADER.pack(b"", 0, 0, *sizes)[modelfile.CHECKSUM_START :] + body
    return HEADER.pack(modelfile.MAGIC, version, zlib.crc32(checked), *sizes) + body


def edit_index(path, value):
    index = parent = json.loads(CONTENT[HEADER.size :][:INDEX_SIZE])
    *steps, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    for step in steps:
        parent = parent[step]
    if value is ...:
        del parent[last]
    else:
        parent[last] = value
    return replace_index(json.dumps(index).encode())


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(toys.KINDS),
    st.sampled_from(toys.LEAF_KINDS),
    st.sampled_from(["pixel", "haar"]),
    st.sets(st.sampled_from(["detector", "verifier", "aligner", "classifier"])),
    st.dictionaries(st.text(max_size=5), st.text(max_size=20), max_size=2),
)
def test_a_model_reads_back(seed, kind, leaf_kind, feature, absent, provenance):
    model = toys.create_model(seed, kind=kind, leaf_kind=leaf_kind, feature=feature, complete=bool(seed % 2))
    model = replace(model, provenance=provenance, **dict.fromkeys(absent))
    assert_same(modelfile.parse_component(to_bytes(model), mien.Model), model)


def test_the_bundled_design_reads_back_with_its_one_pool():
    content = to_bytes(model := toys.create_full_model(), deflate=False)
    assert_same(modelfile.parse_component(content, mien.Model), model)
    assert content.count(b'"FeaturePool"') == 1


def test_equal_layers_are_stored_and_loaded_once():
    model = toys.create_full_model()
    layer = replace(model.classifier.static_linear)
    shared = replace(model, classifier=replace(model.classifier, pair_linear=layer))
    content, separate_content = to_bytes(shared, deflate=False), to_bytes(model, deflate=False)
    loaded = modelfile.parse_component(content, mien.Model)
    assert_same(loaded, shared)
    assert loaded.classifier.pair_linear is loaded.classifier.static_linear
    assert content.count(b'"DenseLayer"') == separate_content.count(b'"DenseLayer"') - 1


@pytest.mark.parametrize("complete", [True, False])
def test_a_split_takes_four_bytes_and_a_leaf_one_for_each_label(complete):
    forest = toys.create_forest(trees=200, depth=6, complete=complete, labels=7)
    index_and_padding = 512
    expected = 4 * len(forest.splits) + 7 * len(forest.leaves) + 4 * len(forest)
    assert expected < len(to_bytes(forest, deflate=False)) < expected + index_and_padding


def test_a_component_that_would_deflate_too_well_for_the_reader_is_stored_plain():
    blank = replace(
        forest := toys.create_forest(trees=1, depth=0),
        split_counts=np.zeros(10**5, np.uint32),
        leaves=forest.leaves.repeat(10**5, axis=0),
    )
    assert_same(modelfile.parse_component(to_bytes(blank), type(blank)), blank)


def test_a_newer_version_is_refused_with_both_versions_named():
    newer = modelfile.FORMAT_VERSION + 1
    with pytest.raises(
        mien.ModelError, match=f"version {newer}.*version {modelfile.FORMAT_VERSION}; upgrade"
    ):
        modelfile.parse_component(replace_index(b"not even JSON", newer), mien.Model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (CONTENT[:20], "not a .mien file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a .mien file"),
        (CONTENT.replace(b"\r\n", b"\n"), "not a .mien file"),
        (CONTENT[:-1], "of its"),
        (CONTENT + b"\n", "of its"),
        (CONTENT[:-1] + bytes([CONTENT[-1] ^ 1]), "checksum"),
        (CONTENT[:24] + bytes([255] * 8) + CONTENT[32:], "index too long"),
        (replace_index(b"[" * 100_000), "malformed"),
        (replace_index(b"\xff"), "malformed"),
        (add_header(b"x marks no stream", 5), "malformed"),
        (add_header(zlib.compress(CONTENT[HEADER.size :])[:-9], INDEX_SIZE), "truncated"),
        (add_header(zlib.compress(CONTENT[HEADER.size :] + bytes(10**7)), INDEX_SIZE), "too large"),
        (to_bytes(toys.create_forest()), "is 'Forest', expected 'Model'"),
        (edit_index("classifier.window.gadget", 1), "no field 'gadget'"),
        (edit_index("classifier.labels", ...), "labels"),
        (edit_index("classifier.static_trees", 2.5), "expected int"),
        (edit_index("classifier.static_scale", float("nan")), "static_scale"),
        (edit_index("classifier.pool.low.dtype", "|O"), "dtype is '.O'"),
        (edit_index("classifier.pool.low.shape", [-1]), "shape is .-1."),
        (edit_index("classifier.pool.low.shape", [2**62, 4]), "past the end"),
        (edit_index("classifier.pool.low.offset", 0), "offset is 0"),
        (edit_index("classifier.static.0.leaves.shape", [1, 3]), "leaves has shape"),
        (edit_index("classifier.pairwise.0", ...), "number of pairwise forests"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_with_its_path_and_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.mien").write_bytes(content)
    with pytest.raises(mien.ModelError, match=f"bad.mien: .*{cause}") as caught:
        mien.load(tmp_path / "bad.mien")
    assert "\n" not in str(caught.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(mien.ModelError, match="No such file"):
        mien.load(tmp_path / "absent.mien")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.mien").open("wb") as file:
        file.write(CONTENT)
        file.truncate(modelfile.MAX_FILE_BYTES + 1)
    with pytest.raises(mien.ModelError, match="past the limit"):
        mien.load(tmp_path / "huge.mien")


def test_a_field_that_is_left_out_takes_its_default():
    model = modelfile.parse_component(edit_index("classifier.static_weight", ...), mien.Model)
    assert model.classifier.static_weight == 0 != toys.create_model().classifier.static_weight


def test_a_file_that_does_not_read_back_replaces_nothing(tmp_path, monkeypatch):
    (tmp_path / "own.mien").write_bytes(CONTENT)
    monkeypatch.setattr(binary.modelfile, "read_component", lambda path, kind: toys.create_model(2))
    with pytest.raises(mien.ModelError, match="unchanged"):
        save(toys.create_model(1), tmp_path / "own.mien")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [CONTENT]


@pytest.mark.parametrize(
    "name", ["v1-ferns-refined", "v1-haar-votes", "v2-baseline", "v3-whole", "v4-whole", "v5-whole"]
)
def test_a_golden_file_still_means_the_same(name):
    expected = json.loads((golden.DIRECTORY / f"{name}.json").read_text())
    actual = golden.compute_outputs(mien.load(golden.DIRECTORY / f"{name}.mien"))
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, atol=1e-4, rtol=0, err_msg=key)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize(
    ("commit", "version", "logs"),  # the log probabilities that the release gave
    [
        ("3955e7c", 1, [-12.360, -15.985, -12.190, -15.567, 0, -16.273, -13.371]),
        ("66e037b", 2, [-12.015, -16.031, -12.806, -15.335, 0, -15.221, -14.334]),
        ("27136b4", 3, [-11.684, -15.386, -11.635, -14.269, -0.0, -15.08, -13.716]),
    ],
)
def test_the_bundled_model_of_an_earlier_release_gives_the_same_answers(tmp_path, commit, version, logs):
    command = ["git", "show", f"{commit}:runtime/mien/bundled.mien"]
    if not (content := subprocess.run(command, cwd=golden.DIRECTORY, capture_output=True).stdout):
        pytest.skip("this checkout lacks the history")
    (path := tmp_path / "old.mien").write_bytes(content)
    model, photo = mien.load(path), photos.load_astronaut()
    (face,) = model.analyze(photo, [(65, 70, 95, 95)])
    assert modelfile.read_format_version(path) == version
    np.testing.assert_allclose(np.log([*face.probabilities.values()]), logs, atol=2e-3)
    np.testing.assert_allclose(
        face.box, (67.13, 86.11, 90.33, 90.34) if version < 3 else (66.56, 86.11, 92.54, 90.78), atol=0.01
    )
    stream = model.stream()
    assert [stream.update(photo, frame / 10) for frame in range(10)][-1][0].label == "happiness"
