import numpy as np
import pytest

from aioiter import ArrayReader, Batcher


def test_named_inputs_keep_their_order_types_and_layouts():
    words, mask = np.arange(60, dtype=">i8").reshape(3, 10, 2), np.arange(10) % 2 == 0
    reader = ArrayReader(
        {"words": words, "mask": mask}, {"next": words[..., 0]}, layout={"words": "TNC"}, label_layout="TN"
    )
    batcher = Batcher(reader, 4, shuffle=True)
    for batch in batcher:
        np.testing.assert_array_equal(batch["words"], words[:, batch.index].astype(np.int64), strict=True)
        np.testing.assert_array_equal(batch["mask"], mask[batch.index], strict=True)
        np.testing.assert_array_equal(batch["next"], words[:, batch.index, 0])
        assert all(entry.flags.c_contiguous for entry in batch.data + batch.label)
    assert [(*each, each.dtype, each.layout) for each in batcher.provide_data] == [
        ("words", (3, 4, 2), np.int64, "TNC"),
        ("mask", (4,), bool, None),
    ]
    assert reader[2].data["words"].tolist() == words[:, 2].tolist()


def test_anything_sliceable(tmp_path):
    class OnlySlices:
        def __len__(self):
            return 9

        def __getitem__(self, rows):
            return list(range(9)[rows.start : rows.stop])

    np.save(tmp_path / "a.npy", np.arange(9))
    inputs = {"own": OnlySlices(), "mapped": np.load(tmp_path / "a.npy", "r"), "bytes": [bytes(n) for n in range(9)]}
    for batch in Batcher(ArrayReader(inputs), 4, shuffle=True):
        assert (
            batch["own"].tolist() == batch["mapped"].tolist() == list(map(len, batch["bytes"])) == batch.index.tolist()
        )
        assert type(batch["mapped"]) is np.ndarray and batch["mapped"].flags.writeable
        assert batch.label == []


def test_writing_into_a_batch_changes_nothing_else():
    source = np.arange(8)
    batches = list(Batcher(ArrayReader(source, source), 2))
    batches[1].data[0][:] = batches[1].index[:] = -1
    assert [batch.data[0].tolist() for batch in batches] == [[0, 1], [-1, -1], [4, 5], [6, 7]]
    assert source.tolist() == [row for batch in batches for row in batch.label[0]] == list(range(8))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2**24 + 1, "float32"), (2**53 + 1, "float64"), (-1, "uint64"), (0.5, "int64"), (np.nan, "int32"), (256, "uint8")],
)
def test_labels_are_never_changed_by_a_cast(value, dtype):
    reader = ArrayReader(np.arange(2), np.array([1, value]), label_dtype=dtype)
    assert reader[0].label.dtype == dtype
    with pytest.raises(ValueError, match="cannot hold"):
        reader[1]
