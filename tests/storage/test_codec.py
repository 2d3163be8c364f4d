import json
import pickle
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy
from scipy import sparse

from kernelbandits.storage import container, dumps, load, loads, save, storable


@storable("test-box")
class Box:
    def __init__(self, **contents):
        vars(self).update(contents)


@storable("test-frozen")
@dataclass(frozen=True)
class Frozen:
    size: float


@storable("test-slots")
@dataclass(slots=True)
class Slots:
    size: float


@storable("test-pair")
class Pair(NamedTuple):
    left: int
    right: str


@storable("test-cached")
class Cached:
    def __getstate__(self):
        return self.size

    def __setstate__(self, size):
        self.size, self.square = size, size**2


def pack_manifest(**manifest):
    """A file with this manifest and a correct checksum."""
    tensors = {"kernelbandits": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}
    return safetensors.numpy.save(tensors | {"sha256": container._compute_checksum(tensors)})


@pytest.mark.parametrize(
    "value",
    [
        None,
        [True, 1, 1.0, -0.0, 2**100, float("nan"), float("-inf"), "é\ud800", b"\x00\xff"],
        [np.float32(0.1), np.float64(0.1), np.int64(3), np.bool_(True), np.str_("a")],
        {1: "one", "1": (2, [3]), None: {4, 5}, 0.5: {}, (1, 2): ()},
        [Frozen(1.5), Slots(2.5), Pair(1, "a")],
    ],
    ids=["none", "plain", "numpy", "containers", "classes"],
)
def test_round_trip_preserves_types(value):
    assert repr(loads(dumps(value))) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3),
        np.asfortranarray(np.arange(24, dtype=np.uint8).reshape(2, 3, 4)),
        np.arange(10, dtype=np.float32)[::3],
        np.empty((0, 4), np.int32),
        np.array(2.5),
        np.array([True, False]),
        np.array([["a", "bc"]]),
        np.array(["a", 1, None], dtype=object),
    ],
)
def test_loaded_arrays_are_writable_and_keep_memory_order(array):
    restored = loads(dumps(array))
    np.testing.assert_array_equal(restored, array, strict=True)
    assert restored.flags.writeable
    assert np.isfortran(restored) == np.isfortran(array)


@pytest.mark.parametrize("matrix_class", [sparse.csr_array, sparse.csr_matrix])
def test_round_trip_preserves_sparse_class(matrix_class):
    restored = loads(dumps(matrix_class(np.eye(2, 3))))
    assert type(restored) is matrix_class
    np.testing.assert_array_equal(restored.toarray(), np.eye(2, 3))


@pytest.mark.parametrize("bit_generator", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_generator_resumes_its_stream(bit_generator):
    rng = np.random.Generator(bit_generator(1))
    rng.integers(10, dtype=np.int32)
    assert loads(dumps(rng)).random(5).tolist() == rng.random(5).tolist()


def test_round_trip_preserves_shared_references():
    counts, rng = np.zeros(2), np.random.default_rng(0)
    box = Box(counts=counts, rng=rng, inner=Box(counts=counts, rng=rng), empty=Box())
    box.inner.outer = box
    restored = loads(dumps(box))
    assert restored.inner.counts is restored.counts
    assert restored.inner.rng is restored.rng
    assert restored.inner.outer is restored


def test_getstate_and_setstate_are_used():
    cached = Cached()
    cached.size, cached.square = 3, lambda: "not storable"
    assert loads(dumps(cached)).square == 9


@pytest.mark.parametrize("other", [Cached, type("Box", (), {"__module__": "elsewhere"})])
def test_duplicate_storable_name_is_rejected(other):
    with pytest.raises(ValueError, match=r"already names .*\.Box"):
        storable("test-box")(other)


def test_truncated_file_is_rejected():
    data = dumps(Box(weights=np.arange(4.0)))
    for length in range(len(data)):
        with pytest.raises(ValueError, match="cut short"):
            loads(data[:length])


def test_corrupted_file_is_rejected():
    data = dumps(Box(weights=np.arange(4.0), name="a"))
    for index in range(len(data)):
        changed = bytearray(data)
        changed[index] ^= 1
        with pytest.raises(ValueError):
            loads(bytes(changed))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps({"a": 1}), "not a kernelbandits file"),
        (b"arm,reward\na,1\n", "not a kernelbandits file"),
        (safetensors.numpy.save({"weight": np.ones(2)}), "not a kernelbandits file"),
        (pack_manifest(format=3), "format 3, newer"),
        (pack_manifest(root=1), "manifest"),
        (pack_manifest(format=1, root=["object", 0, "pathlib.Path", None]), "does not have"),
        (pack_manifest(format=1, root=["call", "print"]), "unknown kind"),
        (pack_manifest(format=1, root=["same", 3]), "do not fit"),
    ],
    ids=["pickle", "csv", "weights", "newer", "no format", "class", "tag", "reference"],
)
def test_foreign_file_error_names_path_and_cause(tmp_path, data, message):
    (tmp_path / "other.kb").write_bytes(data)
    with pytest.raises(ValueError, match=rf"other\.kb.*{message}"):
        load(tmp_path / "other.kb")


def test_failed_save_preserves_file_and_removes_temporary(tmp_path, monkeypatch):
    def fail_with_full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "policy.kb"
    save("old", path)
    with pytest.raises(TypeError, match="not storable"):
        save(Box(rule=len), path)
    monkeypatch.setattr("os.fsync", fail_with_full_disk)
    with pytest.raises(OSError, match=r"No space.*policy\.kb"):
        save("new", path)
    assert load(path) == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_new_file_is_private_and_existing_mode_is_preserved(tmp_path):
    path = tmp_path / "policy.kb"
    save("old", path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    save("new", path)
    assert (load(path), path.stat().st_mode & 0o777) == ("new", 0o640)
