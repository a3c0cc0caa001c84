import copy
import errno
import pickle

import numpy as np
import pytest

from aioiter import AioiterError, DataBatch, DataDesc, FormatError, StorageError


def test_a_descriptor_is_a_pair_with_more_attributes():
    original = DataDesc("x", [4, 2], "int16", "TN")
    for each in original, pickle.loads(pickle.dumps(original)), copy.deepcopy(original):
        name, shape = each
        assert (name, shape, each.dtype, each.layout) == ("x", (4, 2), np.int16, "TN")
    assert DataDesc("x", (1, 2, 3, 4)).layout is None
    assert [DataDesc.get_batch_axis(layout) for layout in ("NCHW", "TNC", "HW", None)] == [0, 1, -1, 0]


@pytest.mark.parametrize("layout", ["NCHW", "N", "NN", "N1", 7])
def test_a_layout_must_have_one_letter_for_each_axis(layout):
    with pytest.raises(ValueError, match="layout"):
        DataDesc("x", (4, 2), layout=layout)


def test_inputs_are_found_by_name():
    batch = DataBatch(
        [1, 2], [3], provide_data=[DataDesc("a", ()), DataDesc("b", ())], provide_label=[DataDesc("c", ())]
    )
    assert [batch[name] for name in "abc"] == [1, 2, 3]
    with pytest.raises(KeyError, match="'a', 'b', 'c'"):
        batch["d"]


def test_errors_keep_their_details_across_processes():
    wrong = pickle.loads(pickle.dumps(FormatError("bad", path="a.rec", offset=8, key=3)))
    assert (str(wrong), wrong.path, wrong.offset, wrong.key) == ("a.rec, key 3, offset 8: bad", "a.rec", 8, 3)
    failed = pickle.loads(pickle.dumps(StorageError(errno.EIO, "gone", "a.rec")))
    assert (failed.errno, failed.path) == (errno.EIO, "a.rec")
    assert isinstance(wrong, ValueError) and isinstance(failed, OSError) and isinstance(failed, AioiterError)
