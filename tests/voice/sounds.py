"""Voice notes as Telegram sends them: Opus in Ogg, mono, at 48 kHz."""

import io
import subprocess

import av
import numpy

RATE = 48_000
# About a minute. Whisper takes a repeated sentence for its own mistake, and tries again.
STORY = (
    "Then run the tests, and write down which of them fail. The first problem is that the page takes a long "
    "time to load in the morning. I think that we ask the server for the same list more than once. Look at "
    "the history, and find out when that began. After that, make a small change, and show it to me before "
    "you go on. We also need a better message for people who forget their password. Keep it short and "
    "friendly, and tell them where to find help. Do not remove anything that other teams still use. If you "
    "are not sure about something, stop and ask me a question. I will be on the train for the next two "
    "hours, so my answer may be slow. When everything works, write a few lines about what you did and why."
)


def speech(text, voice="en-us"):
    wave = subprocess.check_output(["espeak-ng", "-v", voice, "-s", "140", "--stdout", text])
    resampler = av.AudioResampler(format="flt", layout="mono", rate=RATE)
    with av.open(io.BytesIO(wave)) as container:
        frames = [part for frame in container.decode(audio=0) for part in resampler.resample(frame)]
    return numpy.concatenate([frame.to_ndarray()[0] for frame in frames])


def silence(seconds):
    return numpy.zeros(int(seconds * RATE), "float32")


def noise(seconds):
    return numpy.random.default_rng(1).normal(0, 0.05, int(seconds * RATE)).astype("float32")


def note(*sounds, container="ogg", codec="libopus"):
    frame = av.AudioFrame.from_ndarray(numpy.concatenate(sounds)[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = RATE, 0
    with av.open(file := io.BytesIO(), "w", format=container) as output:
        stream = output.add_stream(codec, RATE, layout="mono", bit_rate=32_000)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def repeated(data, times):
    """Repeats a note's packets, which is far quicker than encoding a long one."""
    with av.open(io.BytesIO(data)) as source, av.open(file := io.BytesIO(), "w", format="ogg") as output:
        stream = output.add_stream_from_template(source.streams.audio[0])
        packets = [bytes(packet) for packet in source.demux() if packet.size]
        for number, payload in enumerate(packets * times):
            packet = av.Packet(payload)
            packet.stream, packet.time_base = stream, source.streams.audio[0].time_base
            packet.pts = packet.dts = number * 960
            packet.duration = 960
            output.mux(packet)
    return file.getvalue()
