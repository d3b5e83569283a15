"""Carrying a video's sound over to the video that is made from it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av

from fastsr.io.recording import Recording

_PLAYED_IN_MP4 = ("aac", "mp3", "ac3", "eac3", "alac")
_BITS_A_SECOND = 128_000  # for each channel, where sound must be encoded anew


class Sound:
    """Copies the sound tracks in step with the picture. A codec that the output cannot hold is replaced."""

    def __init__(self, source: Any, output: Any, recording: Recording, *, lossless: bool) -> None:
        """Add the tracks of the open `source` to `output`."""
        self._output, self._tracks = output, {}
        first = recording.times[0] * recording.tick
        tracks = [track for track in source.streams.audio if track.codec_context is not None]
        starts = [(track.start_time or 0) * Fraction(str(track.time_base)) for track in tracks]
        self.origin: Fraction = min(first, max(min(starts), Fraction(0))) if recording.from_start else first
        """The time in the source at which the output starts."""
        for track in tracks:
            name = track.codec_context.codec.canonical_name
            if copied := name in _PLAYED_IN_MP4 or (lossless and name in output.supported_codecs):
                added = output.add_stream_from_template(track)
            else:
                layout, channels = track.codec_context.layout.name, track.codec_context.channels
                layout = layout if "channels" not in layout else f"{channels}c"
                rate = track.codec_context.rate
                rate = rate if lossless or rate == 44_100 else 48_000
                added = output.add_stream("flac" if lossless else "aac", rate, layout=layout)
                added.codec_context.bit_rate = _BITS_A_SECOND * channels
            added.metadata.update({key: text for key, text in track.metadata.items() if key == "language"})
            self._tracks[track.index] = added, copied
        # MP4 can hide the packet before the start, which the decoder needs. Matroska would delay the picture.
        self._packets = self._from_origin(source.demux(tracks), lead=0 if lossless else 1)
        self._next = next(self._packets, None)

    def _from_origin(self, packets: Iterator[Any], lead: int) -> Iterator[Any]:
        latest: dict[int, int] = {}
        for packet in packets:
            # A broadcast may repeat a time, which no container takes.
            if packet.size and packet.pts is not None and packet.pts > latest.get(packet.stream.index, -math.inf):
                latest[packet.stream.index] = packet.pts
                packet.dts = packet.pts = packet.pts - round(self.origin / Fraction(str(packet.time_base)))
                if packet.pts >= -2 * lead * self._tracks[packet.stream.index][1] * (packet.duration or 0):
                    yield packet

    def advance(self, seconds: Fraction | float) -> None:
        """Write what starts before a time in the output."""
        while (packet := self._next) is not None and packet.pts * float(packet.time_base) < seconds:
            track, copied = self._tracks[packet.stream.index]
            if copied:
                packet.stream = track
                self._output.mux(packet)
            else:
                with suppress(av.InvalidDataError):  # a damaged packet is a gap, as it is in a player
                    for frame in packet.decode():
                        self._output.mux(track.encode(frame))
            self._next = next(self._packets, None)

    def finish(self, seconds: Fraction | float) -> None:
        """Write the rest, up to a time in the output."""
        self.advance(seconds)
        for track, copied in self._tracks.values():
            if not copied:
                self._output.mux(track.encode())
