"""Have small data coded as large data is."""

from contextlib import contextmanager
from unittest import mock

from multilinear.codec import packing
from multilinear.codec.streams import encoder


@contextmanager
def in_streams(size=1 << 13):
    limits = mock.patch.multiple(packing, LARGE_ARCHIVE=0, LARGE_CHUNK=0, LARGE_MEMORY=0)
    with limits, mock.patch.object(encoder, "STREAM_SIZE", size):
        yield
