"""No image of a class goes missing from a folder without an error."""

import pytest

from aioiter import FormatError, ImageFolderReader
from tests.support.running import linux_only


@pytest.fixture
def folder(tmp_path):
    for name in "bee/1.jpg", "cat/1.jpg", "cat/2.HEIC":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


def test_an_image_of_a_kind_that_needs_another_decoder_is_a_sample(folder):
    assert ImageFolderReader(folder)[-1][:2] == (b"cat/2.HEIC", 1)


@linux_only
@pytest.mark.parametrize("name", ["ant", "st.bernard", "cat/more", "cat/3.jpg"])
def test_a_broken_link_to_a_class_a_folder_or_an_image_is_an_error(folder, name):
    (folder / name).symlink_to("nowhere")
    with pytest.raises(FileNotFoundError if name.endswith(".jpg") else FormatError, match=name):
        list(ImageFolderReader(folder))
