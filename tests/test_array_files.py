import pickle
import struct
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image
from scipy import sparse
from scipy.io import savemat

import multilinear as ml

X = np.random.default_rng(0).integers(0, 256, (12, 5, 7), dtype=np.uint8)
Y = np.arange(12) // 4
NAMES = np.array(["João", "Al", "Čačić"])[Y]


def save_v73(path, variables, **options):
    """As MATLAB writes it: HDF5 after a 512-byte header, with every axis reversed."""

    def write(group, name, value):
        if isinstance(value, dict):
            for field, item in value.items():
                write(group.require_group(name), field, item)
            return None
        value = np.atleast_2d(value)
        kind = {"float64": "double", "bool": "logical"}.get(value.dtype.name, value.dtype.name)
        if value.dtype == object:
            cells = group.file.require_group("#refs#")
            references = [write(cells, str(len(cells)), cell).ref for cell in value.flat]
            value, kind = np.array([references], h5py.ref_dtype).T, "cell"
        elif value.dtype.kind == "U":
            width = max(map(len, value.flat))
            value, kind = (
                np.array([list(map(ord, t.ljust(width))) for t in value.flat], "u2"),
                "char",
            )
        dataset = group.create_dataset(name, data=value.T, **options)
        dataset.attrs["MATLAB_class"] = np.bytes_(kind)
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_hdf5(path, variables, **options):
    with h5py.File(path, "w") as file:
        for name, value in variables.items():
            is_text = value.dtype.kind == "U"
            file.create_dataset(name, data=value.astype(object) if is_text else value, **options)


def save_zarr(path, variables):
    for name, value in variables.items():
        zarr.open_group(path).create_array(
            name, data=value.astype("T") if value.dtype.kind == "U" else value
        )


MATLAB = {
    "v5.mat": savemat,
    "v7.mat": lambda path, variables: savemat(path, variables, do_compression=True),
    "v73.mat": save_v73,
    "packed73.MAT": lambda path, variables: save_v73(path, variables, compression="gzip"),
}
WRITERS = MATLAB | {
    "plain.npz": lambda path, variables: np.savez(path, **variables),
    "packed.npz": lambda path, variables: np.savez_compressed(path, **variables),
    "plain.h5": save_hdf5,
    "packed.hdf5": lambda path, variables: save_hdf5(path, variables, compression="gzip"),
    "store.zarr": save_zarr,
}


@pytest.fixture
def write(command):
    def to_file(name, **variables):
        WRITERS[name](name, variables)
        return name

    return to_file


def assert_holds(file, labels=Y):
    assert np.array_equal(file.data[:], X)
    assert file.labels.tolist() == labels.tolist()


@pytest.mark.parametrize("name", WRITERS)
class TestEveryFormat:
    @pytest.mark.parametrize("labels", [Y, Y.astype(float), NAMES], ids=["int", "float", "text"])
    def test_samples_first(self, write, name, labels):
        assert_holds(ml.load_array(write(name, images=np.asfortranarray(X), labels=labels)), labels)

    def test_a_stack_with_the_samples_last(self, write, name):
        assert_holds(ml.load_array(write(name, faces=np.moveaxis(X, 0, -1), y=Y)))

    def test_flat_rows(self, write, name, command):
        flat = X.reshape(12, -1, order="F" if name in MATLAB else "C")
        assert_holds(ml.load_array(write(name, fea=flat, gnd=Y[:, None]), shape=(5, 7)))
        assert command.json("fit", name, "-o", "m", "--shape", "5x7")["sample_shape"] == [5, 7]
        assert (
            command.json("transform", "m", name, "-o", "f.npy", "--shape", 5, 7)["n_samples"] == 12
        )
        assert "--shape 5x7" in command.error("transform", "m", name, "-o", "g.npy")
        assert "rows of 36" in command.error("fit", name, "-o", "n", "--shape", "6x6")

    def test_several_arrays_are_listed(self, write, name, command):
        write(name, x_train=X, y_train=Y, x_test=X[::-1], y_test=Y[::-1])
        message = command.error("fit", name, "-o", "m")
        assert all(word in message for word in ("x_train (12x5x7)", "x_test (12x5x7)", "--key"))
        assert "x_test" in command.error("fit", name, "-o", "m", "--key", "absent")
        assert_holds(ml.load_array(name, "x_train"))

    def test_vectors_that_may_not_be_labels_are_listed(self, write, name, command):
        write(name, images=X, person=Y, session=Y[::-1])
        fit = ["fit", name, "-o", "m", "--sample-axis", 0, "--method", "lda"]
        assert all(word in command.error(*fit) for word in ("person", "session", "--labels"))
        assert command.json(*fit, "--labels", "person")["classes"] == 3
        assert_holds(ml.load_array(name, labels="person"))

    def test_compress_keeps_the_array_as_it_is(self, write, name, command):
        command.json("compress", write(name, cube=X), "-o", "a", "--rmse", 1e-6)
        assert np.array_equal(ml.decompress("a"), X)

    def test_complex_numbers_are_refused(self, write, name, command):
        assert "real numbers" in command.error("fit", write(name, fea=X[:, 0] * 1j), "-o", "m")


@pytest.mark.parametrize("name", [name for name in WRITERS if "zarr" not in name])
@pytest.mark.parametrize("kept", [0, 0.1, 0.6, 0.97])
def test_a_truncated_file_is_named(write, command, name, kept):
    content = Path(write(name, fea=np.tile(X[:, 0], (9, 9)))).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    assert name in command.error("fit", name, "-o", "m")


@pytest.mark.parametrize("name", MATLAB)
class TestMatlab:
    def test_an_unlabelled_stack_is_ambiguous(self, write, name, command):
        message = command.error("fit", write(name, faces=np.moveaxis(X, 0, -1)), "-o", "m")
        assert "--sample-axis 2 for 12 samples of 5x7" in message
        assert "--sample-axis 0 for 5 samples of 7x12" in message
        assert command.json("fit", name, "-o", "m", "--sample-axis", -1)["n_samples"] == 12
        assert command.json("transform", "m", name, "-o", "f.npy")["n_samples"] == 12
        assert "no axis 3" in command.error("fit", name, "-o", "n", "--sample-axis", 3)

    def test_columns_of_pixels(self, write, name):
        write(name, A=X.reshape(12, -1, order="F").T.astype(float))
        assert np.array_equal(ml.load_array(name, shape=(5, 7)).data, X)

    def test_a_struct_with_a_cell_array_of_names(self, write, name):
        write(name, db={"images": np.moveaxis(X, 0, -1), "labels": NAMES.astype(object)})
        assert_holds(ml.load_array(name), NAMES)


def test_a_sparse_matlab_matrix(write):
    write("v5.mat", fea=sparse.csc_array(X[:, 0].astype(float)))
    assert np.array_equal(ml.load_array("v5.mat").data, X[:, 0])


def test_coordinates_and_lists_of_classes_are_no_labels(write):
    file = ml.load_array(write("plain.h5", frames=X, y=np.arange(7.0), classes=np.arange(7)))
    assert file.data.shape == X.shape
    with pytest.raises(ml.MultilinearError, match="`labels`"):
        ml.load_array(write("plain.npz", frames=X, y=np.arange(12))).labels.tolist()


def test_a_stack_named_fea_is_still_ambiguous(write):
    with pytest.raises(ml.MultilinearError, match="`sample_axis=2`"):
        ml.load_array(write("v5.mat", fea=X))


def test_hdf5_links_are_followed(write):
    write("packed.hdf5", raw=X)
    with h5py.File(write("plain.h5", onehot=np.eye(3)[Y]), "a") as file:
        file["images"], file["loop"] = h5py.ExternalLink("packed.hdf5", "raw"), h5py.SoftLink("/")
    with pytest.raises(ml.MultilinearError, match=r"images \(12x5x7\), onehot"):
        ml.load_array("plain.h5")
    assert np.array_equal(ml.load_array("plain.h5", "images").data, X)


def test_other_matlab_variables_do_no_harm(write):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def matrix(matlab_class, *parts):
        return element(14, element(6, struct.pack("<II", matlab_class, 0)) + b"".join(parts))

    inner = matrix(13, element(5, struct.pack("<ii", 1, 1)), element(1, b""), element(6, bytes(4)))
    with open(write("v5.mat", fea=X[:, 0], gnd=Y, options={}), "ab") as file:
        file.write(matrix(17, *(element(1, word) for word in (b"note", b"MCOS", b"string")), inner))
    assert ml.load_array("v5.mat").labels.tolist() == Y.tolist()


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_nothing_is_unpickled(command):
    trap = np.array([Trap()] * 12)
    np.savez("only.npz", x=trap.reshape(3, 4))
    np.savez("beside.npz", x=X, y=trap)
    np.save("trap.npy", trap)
    Path("plain.npy").write_bytes(pickle.dumps(Trap()))
    for words in (
        "only.npz",
        "trap.npy",
        "plain.npy",
        "beside.npz --labels y",
        "beside.npz --labels trap.npy",
    ):
        command.error("fit", *words.split(), "-o", "m")
    assert command.json("fit", "beside.npz", "-o", "m")["n_samples"] == 12
    assert not Path("unpickled").exists()


def test_a_header_that_declares_terabytes_is_refused(command):
    with zipfile.ZipFile("x.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
        np.lib.format.write_array_header_1_0(member, header)
    assert "declares" in command.error("fit", "x.npz", "-o", "m")


def test_a_damaged_chunk_is_named(write, command):
    with h5py.File(write("packed.hdf5", x=X)) as file:
        start = file["x"].id.get_chunk_info(0).byte_offset
    with open("packed.hdf5", "r+b") as file:
        file.seek(start + 20)
        file.write(bytes(9))
    assert "Cannot read a chunk" in command.error("fit", "packed.hdf5", "-o", "m")


class TestLabelFiles:
    @pytest.mark.parametrize(
        ("name", "text"),
        [("l.txt", "{}\n"), ("l.txt", " {} \r\n\r\n"), ("l.csv", '"{}",\r'), ("l.csv", "{};\n")],
    )
    def test_as_people_save_them(self, command, name, text):
        np.save("x.npy", X)
        Path(name).write_text("".join(map(text.format, NAMES)), "utf-8-sig", newline="")
        assert_holds(ml.load_array("x.npy", labels=name), NAMES)

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (b"label\n" + b"a\n" * 12, "heading"),
            (b"1.png,a\n" * 12, "Line 1 .* several columns"),
            (b"1.png 0\n" * 12, "two columns"),
            (b"1.png;a\n" * 12, "several columns"),
            ("João\n".encode("latin-1") * 12, "UTF-8"),
            ("a\n".encode("utf-16-le") * 12, "UTF-8"),
        ],
    )
    def test_the_ambiguous_are_refused(self, command, content, cause):
        np.save("x.npy", X)
        Path("l.csv").write_bytes(content)
        with pytest.raises(ml.MultilinearError, match=cause):
            ml.load_array("x.npy", labels="l.csv")

    def test_text_is_kept_whole(self, command):
        np.save("x.npy", X[:2])
        Path("l.csv").write_text('"two\nlines"\n&nbsp;\n')
        assert ml.load_array("x.npy", labels="l.csv").labels.tolist() == ["two\nlines", "&nbsp;"]

    def test_numbers_are_numbers(self, command):
        np.save("x.npy", X)
        np.savetxt("l.txt", Y)
        assert_holds(ml.load_array("x.npy", labels="l.txt"))

    def test_do_not_go_with_a_folder(self, command, colour_folder):
        np.save("y.npy", Y)
        assert "array files" in command.error("evaluate", colour_folder[0], "--labels", "y.npy")


class TestMultiPageTiff:
    @staticmethod
    def save(pages, **options):
        first, *rest = map(Image.fromarray, pages)
        first.save("stack.tif", save_all=True, append_images=rest, **options)

    @pytest.mark.parametrize("compression", [None, "tiff_lzw"])
    @pytest.mark.parametrize(
        "pages", [X, X.astype("u2") * 257, X.astype("f4") / 7], ids=["8", "16", "f"]
    )
    def test_each_page_is_a_sample(self, command, pages, compression):
        self.save(pages, compression=compression)
        found = ml.load_images("stack.tif").to_array()
        assert found.dtype == pages.dtype
        assert np.array_equal(found, pages)

    def test_through_the_commands(self, command):
        self.save(X)
        np.save("y.npy", Y)
        assert "--labels" in command.error("fit", "stack.tif", "-o", "m", "--method", "lda")
        command.json("enroll", "stack.tif", "-o", "g", "--labels", "y.npy", "--size", "8x8")
        assert command.json("identify", "g", "stack.tif")[11]["path"] == "stack.tif[11]"
        command.json("compress", "stack.tif", "-o", "a", "--rmse", 1e-6)
        command.json("decompress", "a", "-o", "pages")
        assert np.array_equal(ml.load_images("pages").to_array(), X)

    def test_pages_that_are_stored_turned(self, command):
        self.save(X, tiffinfo={274: 6})
        assert np.array_equal(ml.load_images("stack.tif").to_array(), np.rot90(X, -1, (1, 2)))

    @pytest.mark.parametrize("compression", [None, "tiff_lzw"])
    def test_a_truncated_stack_never_loses_pages_silently(self, command, compression):
        self.save(X[:4], compression=compression)
        content = Path("stack.tif").read_bytes()
        for length in range(8, len(content), 3):
            Path("stack.tif").write_bytes(content[:length])
            with warnings.catch_warnings(action="ignore"), suppress(ml.MultilinearError):
                assert np.array_equal(ml.load_images("stack.tif").to_array(), X[:4])

    def test_pages_of_two_sizes(self, command):
        self.save([X[0], X[1].T])
        assert "stack.tif[1] is 5x7" in command.error("fit", "stack.tif", "-o", "m")

    def test_an_imagej_stack_without_pages_is_refused(self, command):
        self.save(X[:1], description="ImageJ=1.54f\nimages=900\nslices=900\n")
        assert "900 images" in command.error("fit", "stack.tif", "-o", "m")


@pytest.mark.parametrize(("name", "count"), [("ORL", 400), ("Yale", 165)])
def test_the_research_matlab_files_are_upright(data, name, count):
    file = ml.load_array(data / "mat" / f"{name}_32x32.mat", shape=(32, 32))
    assert (file.data.shape, file.labels.shape) == ((count, 32, 32), (count,))
    assert set(np.bincount(file.labels)[1:]) == {10 if name == "ORL" else 11}
    # Faces are nearly symmetric from left to right, and not from top to bottom.
    face = file.data.mean(axis=0)
    face -= face.mean()
    assert np.vdot(face, face[:, ::-1]) > 1.5 * abs(np.vdot(face, face[::-1]))


@pytest.mark.parametrize(
    "words",
    [
        "orl",
        "yale --pattern {person}.{condition}",
        "yaleb",
        "cmu",
        "usps.h5 --key test/data --shape 16x16",
        "mat/ORL_32x32.mat --shape 32x32",
        "mat/Yale_32x32.mat",
    ],
)
def test_each_research_set_goes_through_fit_and_evaluate(command, data, words):
    name, *options = words.split()
    fitted = command.json("fit", data / name, *options, "-o", "m")
    assert fitted["relative_error"] <= 0.05
    evaluated = command.json(
        "evaluate", data / name, *options, "--method", "eigenfaces", "--folds", 2
    )
    assert evaluated["n_samples"] == fitted["n_samples"]
    assert evaluated["methods"][0]["accuracy"] > 0.5
