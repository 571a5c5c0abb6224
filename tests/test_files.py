"""Saving and loading, also of files that are damaged or hostile."""

import io
import json
import os
import pickle
import tracemalloc
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from reference import table

import jlogreg as jl

NUMBERS, CODES = table()
y = np.array(["nein", "ja \N{EN DASH} 是"])[CODES]
X = pd.DataFrame({7: NUMBERS[:, 0], "town": pd.Categorical(np.digitize(NUMBERS[:, 1], [-0.5, 0.5]), [2, 0, 1])})


@cache
def fitted():
    return jl.fit(X, y)


def saved(result):
    stream = io.BytesIO()
    jl.save(result, stream)
    return stream.getvalue()


def loaded(data, **link):
    return jl.load(io.BytesIO(data), **link)


def altered(**entries):
    stream = io.BytesIO()
    np.savez(stream, **dict(np.load(io.BytesIO(saved(fitted())))) | entries)
    return stream.getvalue()


def stacked(*fits):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *fits)


def assert_identical(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for new, old in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(new, old, strict=True)


def test_a_fit_keeps_its_labels_names_and_levels(tmp_path):
    for fit in fitted(), stacked(fitted(), fitted()), stacked(fitted())[0], jl.fit(NUMBERS, CODES > 0):
        jl.save(fit, tmp_path / "model")
        assert_identical(jl.load(str(tmp_path / "model")), fit)
        assert [file.name for file in tmp_path.iterdir()] == ["model"]
    again = loaded(saved(fitted()))
    np.testing.assert_array_equal(again.predict(X[["town", 7]]), fitted().predict(X))
    assert all(array.dtype.kind != "O" for array in np.load(io.BytesIO(saved(fitted()))).values())


@pytest.mark.parametrize("link", [jl.links.cloglog, jl.losses.exponential.link, jl.losses.squared_hinge.link])
def test_a_library_link_is_kept(link):
    data = saved(replace(fitted(), link=link))
    assert jax.tree.structure(loaded(data).link) == jax.tree.structure(link)
    with pytest.raises(ValueError, match="carries its own link"):
        loaded(data, link=jax.nn.sigmoid)


def steep(steepness):
    return lambda z: jax.nn.sigmoid(np.array([steepness, 1.0]) @ jax.numpy.array([z, 0.0]))


def test_a_users_link_must_be_handed_back():
    fit, other = (jl.fit(X, y, link=steep(steepness)) for steepness in (2.0, 2.01))
    for result in fit, stacked(fit, fit):
        found = loaded(saved(result), link=steep(2.0)).predict_proba(X)
        np.testing.assert_array_equal(found, result.predict_proba(X))
    with pytest.raises(ValueError, match="link="):
        loaded(saved(fit))
    for wrong in steep(2.01), jl.links.logit:
        with pytest.raises(ValueError, match="not the one"):
            loaded(saved(fit), link=wrong)
    with pytest.raises(ValueError, match="different links"):
        saved(stacked(fit, other))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    file = tmp_path / "model.npz"
    file.write_bytes(b"old")
    file.chmod(0o640)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full_disk)
        jl.save(fitted(), file)
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == b"old"
    jl.save(fitted(), file)
    assert file.stat().st_mode & 0o777 == 0o640


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(TypeError, match="result must be"):
        jl.save(tmp_path / "model", fitted())
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda fit: jl.save(fit, tmp_path / "model"))(fitted())
    with pytest.raises(ValueError, match="directory"):
        jl.save(fitted(), tmp_path)
    with pytest.raises(FileNotFoundError):
        jl.load(tmp_path / "model")


def test_every_truncation_is_refused():
    data = saved(fitted())
    for length in range(len(data)):
        with pytest.raises(ValueError, match="truncated"):
            loaded(data[:length])


def test_a_changed_byte_is_refused_or_changes_nothing():
    data, refused = saved(fitted()), 0
    for position in range(len(data)):
        try:
            found = loaded(data[:position] + bytes([data[position] ^ 0x41]) + data[position + 1 :])
        except ValueError:
            refused += 1
        else:
            assert_identical(found, fitted())
    assert refused > len(data) / 2


def test_foreign_and_newer_files_say_so():
    archive, single = io.BytesIO(), io.BytesIO()
    np.savez_compressed(archive, coef=np.ones(3))
    np.save(single, np.ones(3))
    for data in archive.getvalue(), single.getvalue(), b"a,b\n1,2\n", pickle.dumps(fitted()), altered(format="other"):
        with pytest.raises(ValueError, match="not a jlogreg file"):
            loaded(data)
    with pytest.raises(ValueError, match="version 4, newer"):
        loaded(altered(version=4))


class Trap:
    def __init__(self, directory):
        self.directory = directory

    def __reduce__(self):
        return os.mkdir, (str(self.directory),)


def test_no_code_runs_and_parts_must_agree(tmp_path):
    def contents(text):
        return altered(contents=np.array(text.encode()))

    for data in (
        altered(array_0=np.array([Trap(tmp_path / "ran")])),
        contents(json.dumps({"os.mkdir": {"path": str(tmp_path / "ran")}})),
        contents("[" * 100_000),
        contents("3"),
        altered(array_0=np.ones(5)),
        altered(array_1=np.ones(2)),
        altered(array_4=np.array(99)),
    ):
        with pytest.raises(ValueError, match="damaged"):
            loaded(data)
    assert not list(tmp_path.iterdir())


def test_a_small_file_cannot_take_much_memory():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**8,)})
    for content, method in (header.getvalue(), zipfile.ZIP_STORED), (bytes(2 * 10**7), zipfile.ZIP_DEFLATED):
        stream = io.BytesIO(saved(fitted()))
        with zipfile.ZipFile(stream, "a", method) as archive:
            archive.writestr("array_99.npy", content)
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=r"damaged|compressed"):
                loaded(stream.getvalue())
            assert tracemalloc.get_traced_memory()[1] < 10**6
        finally:
            tracemalloc.stop()


def test_streams_that_cannot_seek():
    reading, writing = os.pipe()
    with open(writing, "wb") as stream:
        jl.save(fitted(), stream)
    with open(reading, "rb") as stream:
        np.testing.assert_array_equal(jl.load(stream).predict_proba(X), fitted().predict_proba(X))


@pytest.mark.parametrize("kind", ["cross_validation", "bootstrap", "inference", "separation"])
@pytest.mark.parametrize("version", [1, 2])
def test_an_array_of_another_shape_is_found_in_every_kind_of_result(kind, version):
    original = jl.load(Path(__file__).with_name(f"version_{version}") / f"{kind}.npz")
    results = [original]
    if kind == "inference":
        rows = np.ones((3, original.fit.coef.size))
        results += [original.odds_ratios(), original.predict_interval(rows)]
    for result in results:
        entries = dict(np.load(io.BytesIO(saved(result))))
        for name in [name for name in entries if name.startswith("array_")]:
            np.savez(stream := io.BytesIO(), **entries | {name: np.stack([entries[name]] * 7)})
            with pytest.raises(ValueError, match="damaged"):
                loaded(stream.getvalue())
