"""Carrying the sound of some videos over to the video that is made from them."""

import math
from collections.abc import Generator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av

from fastsr.io.formats.video_decoder import open_container, sound_tracks
from fastsr.io.recording import Excerpt, Recording

_PLAYED_IN_MP4 = ("aac", "mp3", "ac3", "eac3", "alac")
_CD_RATE, _VIDEO_RATE = 44_100, 48_000  # samples a second at which every player takes AAC
_LEAD = 2  # packets before the start that a decoder needs
_BITS_A_SECOND = 128_000  # for each channel, where sound must be encoded anew


class _Track:
    """A sound track of the output. It takes packets as they are if it can, and otherwise encodes them anew."""

    def __init__(self, output: Any, like: Any, *, alike: bool, lossless: bool) -> None:
        """Add a track `like` one of the first file. `alike` tells that all files have the same codecs."""
        codec, self._output = like.codec_context, output
        self.latest = self._encoded = -math.inf  # the times of the last packet in, and of the last that was encoded
        name, self._resamplers = codec.codec.canonical_name, dict[Any, Any]()
        self.copies = alike and (name in _PLAYED_IN_MP4 or (lossless and name in output.supported_codecs))
        if self.copies:
            self._stream = output.add_stream_from_template(like)
        else:
            layout = f"{codec.channels}c" if "channels" in codec.layout.name else codec.layout.name
            rate = codec.rate if lossless or codec.rate == _CD_RATE else _VIDEO_RATE
            self._stream = output.add_stream("flac" if lossless else "aac", rate, layout=layout)
            self._stream.codec_context.bit_rate = _BITS_A_SECOND * codec.channels
        self._stream.metadata.update({key: text for key, text in like.metadata.items() if key == "language"})

    def put(self, packet: Any) -> None:
        if self.copies:
            packet.stream = self._stream
            self._output.mux(packet)
            return
        codec = self._stream.codec_context
        with suppress(av.InvalidDataError):  # a damaged packet is a gap, as it is in a player
            for frame in packet.decode():
                kind = frame.format.name, frame.layout.name, frame.rate, str(frame.time_base)
                if kind not in self._resamplers:  # each takes only frames like its first
                    self._resamplers = {kind: av.AudioResampler(codec.format, codec.layout, codec.rate)}
                for resampled in self._resamplers[kind].resample(frame):
                    time = resampled.time
                    resampled.time_base = Fraction(1, codec.rate)  # the encoder keeps to that of its first frame
                    resampled.pts = None if time is None else round(time * codec.rate)
                    self._encode(resampled)

    def finish(self) -> None:
        if not self.copies:
            self._encode(None)

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            if packet.pts > self._encoded:  # where two files meet, their sound may overlap
                self._encoded = packet.pts
                self._output.mux(packet)


class Sound:
    """Writes the sound tracks in step with the picture."""

    def __init__(self, output: Any, recording: Recording, *, lossless: bool) -> None:
        """Add the first file's tracks to `output`."""
        first, picture = recording.sound[0], recording.times[0] * recording.tick
        alike = len({excerpt.codecs for excerpt in recording.sound}) == 1
        with open_container(first.path) as source:
            tracks = sound_tracks(source)
            self._tracks = [_Track(output, track, alike=alike, lossless=lossless) for track in tracks]
            begins = min((track.start_time or 0) * Fraction(str(track.time_base)) for track in tracks)
        self.origin: Fraction = min(picture, max(begins, Fraction(0))) if first.start == -math.inf else picture
        """The time of the recording at which the output starts."""
        # MP4 can hide the packets before the start. Matroska would delay the picture.
        self._packets = self._in_order(recording.sound, lead=0 if lossless else _LEAD)
        self._next = next(self._packets, None)

    def _in_order(self, excerpts: tuple[Excerpt, ...], lead: int) -> Generator[tuple[Fraction, _Track, Any]]:
        """Yield each packet with its time in the output and its track."""
        for excerpt in excerpts:
            with open_container(excerpt.path) as source:
                tracks = dict(zip(sound_tracks(source), self._tracks, strict=False))
                start, end = max(excerpt.start - self.origin, 0), excerpt.end - self.origin
                for packet in source.demux(list(tracks)):
                    if not packet.size or packet.pts is None:
                        continue
                    track, tick = tracks[packet.stream], Fraction(str(packet.time_base))
                    packet.dts = packet.pts = packet.pts + round((excerpt.shift - self.origin) / tick)
                    time, length = packet.pts * tick, (packet.duration or 0) * tick
                    early = lead * track.copies * length if start == 0 else tick / 2
                    # A broadcast may repeat a time, which no container takes.
                    if time >= start - early and time + length / 2 < end and time > track.latest:
                        track.latest = time
                        yield time, track, packet

    def advance(self, seconds: Fraction | float) -> None:
        """Write what starts before a time in the output."""
        while self._next and self._next[0] < seconds:
            _, track, packet = self._next
            track.put(packet)
            self._next = next(self._packets, None)

    def finish(self, seconds: Fraction | float) -> None:
        """Write the rest, up to a time in the output."""
        self.advance(seconds)
        for track in self._tracks:
            track.finish()

    def close(self) -> None:
        """Close the file that is being read."""
        self._packets.close()
