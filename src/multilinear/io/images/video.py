"""The frames of a video, decoded one at a time with PyAV."""

import os
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from multilinear.errors import UnreadableImageError, UnsupportedImageError, import_extra
from multilinear.io.images.extras import Extras
from multilinear.io.images.form import require_few_pixels
from multilinear.io.images.wanted import Decoded, Wanted

#: A frame that is further ahead than this is reached by seeking.
FAR_AHEAD = 250
#: Each thread of the decoder holds frames of its own.
MOST_THREADS = 4
_DROPPED = Extras(dropped=frozenset({"timing, sound and other metadata"}))


class VideoFrames:
    """For one thread at a time. Frames come quickest in order."""

    def __init__(self, path: str) -> None:
        self._av, self._path = import_extra("av", "video", "A video"), os.path.abspath(path)
        self._container: Any = None
        self._frames: Iterator[Any] = iter(())
        #: The latest frame, and the number of the next.
        self._last: Any = None
        self._position = 0
        self._rewind()

    def close(self) -> None:
        if self._container is not None:
            self._container.close()

    def timestamps(self) -> list[int | None]:
        """One for each frame; all are None unless they tell the frames apart.

        It decodes the video, since the counts that a container declares are often wrong.
        """
        stream, stamps, packets, end = self._stream, list[Any](), 0, 0.0
        stream.codec_context.options = {"skip_loop_filter": "all"}
        for packet in self._container.demux():
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream:
                packets += packet.size > 0
                frames = packet.decode()
                if packet.is_corrupt or any(f.is_corrupt or f.decode_error_flags for f in frames):
                    raise UnreadableImageError(
                        f"it is truncated or damaged near frame {len(stamps)}"
                    )
                stamps += [frame.pts for frame in frames]
        # These two containers state their length exactly, and end quietly when they are cut.
        kind, declared = self._container.format.name, (self._container.duration or 0) / 1e6
        is_short = "matroska" in kind and end + 0.5 < declared
        if (
            not stamps
            or is_short
            or ("mp4" in kind and packets < stream.frames and end + 0.5 < declared)
        ):
            raise UnreadableImageError(f"it is truncated after {len(stamps)} frames")
        self._rewind()
        is_ordered = None not in stamps and all(a < b for a, b in pairwise(stamps))
        return stamps if is_ordered else [None] * len(stamps)

    def read(self, number: int, timestamp: int | None, wanted: Wanted) -> Decoded:
        frame = self._frame(number, timestamp)
        parts = frame.format.components
        is_grey = frame.format.name.startswith("gray")
        is_deep = max(part.bits for part in parts) > 8
        layout = (("rgb24", "rgb48le"), ("gray", "gray16le"))[is_grey][is_deep]
        pixels = self._converter.reformat(frame, format=layout).to_ndarray()
        return wanted.from_array(np.rot90(pixels, round(frame.rotation / 90)), _DROPPED)

    def _frame(self, number: int, timestamp: int | None) -> Any:
        if number == self._position - 1:
            return self._last
        if not 0 <= number - self._position <= FAR_AHEAD:
            if timestamp is not None and self._sought(timestamp):
                self._position = number + 1
                return self._last
            if timestamp is not None or number < self._position:
                self._rewind()
        while self._position <= number:
            self._last, self._position = next(self._frames, None), self._position + 1
        if self._last is None:
            raise UnreadableImageError("it ends before that frame")
        return self._last

    def _sought(self, timestamp: int) -> bool:
        """Whether seeking found the frame. Some containers seek only roughly."""
        try:
            self._container.seek(timestamp, stream=self._stream)
            self._frames = self._container.decode(self._stream)
            is_clean = False
            for frame in self._frames:
                self._last, is_clean = frame, is_clean or frame.key_frame
                if frame.pts is None or frame.pts >= timestamp:
                    return bool(is_clean and frame.pts == timestamp)
        except self._av.FFmpegError:
            pass
        return False

    def _rewind(self) -> None:
        self.close()
        # A playlist under a video's name must not lead to the network.
        options = {"protocol_whitelist": "file"}
        self._container = self._av.open(self._path, options=options)
        if (stream := self._container.streams.best("video")) is None:
            raise UnsupportedImageError("it holds no video")
        if (decoder := stream.codec_context) is None:
            raise UnsupportedImageError("its video codec is not supported")
        require_few_pixels(decoder.width, decoder.height)
        decoder.thread_type, decoder.thread_count = "AUTO", min(MOST_THREADS, os.cpu_count() or 1)
        self._stream, self._position, self._last = stream, 0, None
        self._frames = self._container.decode(stream)
        self._converter = self._av.video.reformatter.VideoReformatter()
