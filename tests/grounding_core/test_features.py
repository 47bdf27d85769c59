import numpy as np
import pytest

from grounding_core.errors import InputError
from grounding_core.media.features import read_features


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "int8"])
def test_reads_as_float32(tmp_path, dtype):
    values = np.arange(12).reshape(3, 4)
    np.save(tmp_path / "f.npy", np.asfortranarray(values.astype(dtype)))
    features = read_features(tmp_path / "f.npy", width=4)
    assert type(features) is np.ndarray and features.dtype == np.float32
    np.testing.assert_array_equal(features, values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros(4), "shape"),
        (np.zeros((2, 1, 4)), "shape"),
        (np.zeros((0, 4)), "empty"),
        (np.zeros((3, 5)), "width 5, but the model takes 4$"),
        (np.zeros((4, 9)), "transpose"),
        (np.array([[0, 0, 0, 0], [0, np.nan, 0, 0]]), "row 1 .* NaN"),
        (np.full((1, 4), 1e300), "row 0 .* infinity"),
        (np.array([["a"] * 4]), "real numbers"),
        (np.array([[{}] * 4]), "not a complete .npy file of numbers"),
    ],
)
def test_refuses_wrong_arrays(tmp_path, values, cause):
    np.save(tmp_path / "f.npy", values)
    with pytest.raises(InputError, match=f"f.npy: .*{cause}"):
        read_features(tmp_path / "f.npy", width=4)


def test_refuses_wrong_files(tmp_path):
    np.savez(tmp_path / "archive.npz", np.zeros((3, 4)))
    np.save(tmp_path / "cut.npy", np.zeros((3, 4)))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-8])
    (tmp_path / "empty.npy").touch()
    for name in "archive.npz", "cut.npy", "empty.npy", "missing.npy":
        with pytest.raises(InputError, match=name):
            read_features(tmp_path / name)
