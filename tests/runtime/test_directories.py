from mien.directories import list_files


def test_files_are_listed_in_natural_order_without_hidden_files_or_link_cycles(tmp_path):
    for name in ("data/a/10.jpg", "data/a/9.jpg", "data/a/._9.jpg", "data/.git/x", "elsewhere/1.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    (tmp_path / "data/a/up").symlink_to(tmp_path)
    assert list_files(tmp_path / "data") == ["a/9.jpg", "a/10.jpg", "b/1.jpg"]
