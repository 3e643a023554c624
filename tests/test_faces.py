import numpy as np

import multilinear as ml


def test_the_grid_is_complete_and_every_factor_changes_the_picture():
    faces = ml.make_faces(2, poses=[-40, 0], lights=2, expressions=2, size=(30, 40), colour=True)
    assert (faces.images.shape, faces.images.dtype) == ((16, 40, 30, 3), np.uint8)
    assert len(set(zip(faces.person, faces.pose, faces.light, faces.expression, strict=True))) == 16
    grid = faces.images.reshape(2, 2, 2, 2, -1).astype(float)
    for axis in range(4):
        assert np.abs(np.diff(grid, axis=axis)).max(axis=-1).min() > 30


def test_a_person_depends_on_the_seed_alone():
    few, more = ml.make_faces(2, size=(16, 16)).images, ml.make_faces(3, size=(16, 16)).images
    assert np.array_equal(few, more[: len(few)])
    assert not np.array_equal(few, ml.make_faces(2, size=(16, 16), seed=1).images)
