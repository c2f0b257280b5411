import http.server
import io
import threading
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import invoke_cli, make_portrait
from PIL import Image

from agecli import AgecliError, AgePredictor

FRAME_RATE = 6


def compose_frame(*placements):
    canvas = Image.new("RGB", (480, 240), "gray")
    for pixels, left in placements:
        canvas.paste(Image.fromarray(np.asarray(pixels)), (left, 10))
    return np.asarray(canvas)


def encode_video(frames, container_format="mp4", codec="libx264", rotation=0):
    content = io.BytesIO()
    options = {"movflags": "frag_keyframe"} if container_format == "mov" else {}
    quality = {"crf": "12"} if codec == "libx264" else {}
    with av.open(content, "w", format=container_format, options=options) as container:
        stream = container.add_stream(codec, FRAME_RATE, options={"g": "3"} | quality)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return content.getvalue()


@pytest.fixture(scope="module")
def other_face():
    return make_portrait().resize((200, 220))


@pytest.fixture(scope="module")
def moving_frames(portrait):
    return [compose_frame((portrait, 10 + 8 * index)) for index in range(3 * FRAME_RATE)]


@pytest.fixture(scope="module")
def moving_video(moving_frames):
    return encode_video(moving_frames)


def test_a_moving_face_is_one_track_with_no_narrower_an_interval(predictor, moving_video, portrait):
    (track,) = predictor.predict_video(moving_video)
    frames = predictor.predict_video(io.BytesIO(moving_video), per_frame=True)
    assert [(face.frame, face.start, face.track) for face in frames] == [
        (3 * index, index / 2, 1) for index in range(6)
    ]
    assert (track.track, track.start, track.end, track.frame_count) == (1, 0, 2.5, 6)
    assert track.age == pytest.approx(np.median([face.age for face in frames]), abs=0.01)
    assert track.age == pytest.approx(predictor.predict(portrait)[0].age, abs=3)
    assert track.high - track.low >= min(face.high - face.low for face in frames)
    assert track.to_dict().keys() == predictor.predict(portrait)[0].to_dict().keys()


def test_a_cut_separates_subjects_and_a_return_rejoins_one(predictor, portrait, other_face):
    shots = [compose_frame((face, 100)) for face in (portrait, other_face, portrait)]
    first, second = predictor.predict_video(
        encode_video([s for s in shots for _ in range(FRAME_RATE)])
    )
    assert (first.start, first.end, first.frame_count) == (0, 2.5, 4)
    assert (second.start, second.end, second.frame_count) == (1, 1.5, 2)


def test_simultaneous_faces_keep_their_tracks(predictor, portrait, other_face):
    frames = [compose_frame((portrait, 3 * i), (other_face, 270 - 3 * i)) for i in range(9)]
    faces = predictor.predict_video(encode_video(frames), per_frame=True)
    assert [(face.track, face.box[0] < 200) for face in faces] == [(1, True), (2, False)] * 3


def test_a_condition_in_most_frames_flags_the_track(predictor, portrait):
    gains = [*np.linspace(0.32, 0.25, 7), *[0.25] * 11]
    frames = [(compose_frame((portrait, 100)) * gain).astype(np.uint8) for gain in gains]
    video = encode_video(frames)
    per_frame = predictor.predict_video(video, per_frame=True)
    assert "dark" not in per_frame[0].quality_flags and "dark" in per_frame[-1].quality_flags
    (track,) = predictor.predict_video(video)
    assert "dark" in track.quality_flags and track.frame_count < len(per_frame) / 2


def test_rotation_metadata_is_applied(predictor, moving_frames):
    frames = moving_frames[:3]
    (expected,) = predictor.predict_video(encode_video(frames))
    stored = [np.ascontiguousarray(np.rot90(frame, -1)) for frame in frames]
    (actual,) = predictor.predict_video(encode_video(stored, rotation=90))
    assert actual.box == pytest.approx(expected.box, abs=4)


@pytest.mark.parametrize("image_format", ["GIF", "WEBP", "PNG"])
def test_an_animated_image_is_tracked(predictor, portrait, image_format, empty_directory):
    frames = [compose_frame(), *(compose_frame((portrait, left)) for left in (10, 20))]
    first, *others = map(Image.fromarray, frames)
    first.save("a.img", image_format, save_all=True, append_images=others, duration=500)
    (track,) = predictor.predict("a.img")
    assert (track.start, track.end, track.frame_count) == (0.5, 1, 2)
    assert invoke_cli("predict a.img --json").lines == [track.to_dict()]


@pytest.mark.parametrize(
    ("container", "codec"), [("matroska", "libx264"), ("avi", "mpeg4"), ("mov", "libx264")]
)
def test_a_truncated_video_keeps_what_was_read(predictor, moving_frames, container, codec):
    content = encode_video(moving_frames, container, codec)
    assert [face.reason_code for face in predictor.predict_video(content)] == [None]
    track, failure = predictor.predict_video(content[: int(0.6 * len(content))])
    assert track.age is not None and 0 < track.end < 2.5
    assert failure.reason_code == "damaged" and failure.age is None


def test_unusable_videos_get_a_reason(predictor, moving_video, empty_directory):
    Path("header.mp4").write_bytes(moving_video[:2000])
    Path("blank.mp4").write_bytes(encode_video([compose_frame()]))
    Path("empty.mov").touch()
    rows = invoke_cli("predict . --json").lines
    assert [row["reason_code"] for row in rows] == ["no_face", "not_an_image", "not_an_image"]
    with pytest.raises(AgecliError, match="header.mp4: not a video"):
        predictor.predict_video("header.mp4")
    with pytest.raises(AgecliError, match="megapixels"):
        AgePredictor(detector="cascade", max_pixels=10_000).predict_video(moving_video)
    with pytest.raises(AgecliError, match="every"):
        predictor.predict_video(moving_video, every=-1)


def test_a_playlist_opens_no_other_file_and_no_url(moving_frames, empty_directory):
    Path("other.ts").write_bytes(encode_video(moving_frames[:3], "mpegts"))
    assert invoke_cli("predict other.ts --json").json["age"] is not None
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/other.ts"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        contents = [
            playlist.format(url),
            playlist.format("other.ts"),
            "ffconcat version 1.0\nfile other.ts\n",
        ]
        names = [f"{index}{suffix}" for index in range(3) for suffix in (".mp4", ".m3u8")]
        for name in names:
            Path(name).write_text(contents[int(name[0])])
        rows = invoke_cli("predict --json", *names, url, "concat:other.ts", status=1).lines
        server.shutdown()
    assert [row["reason_code"] for row in rows] == ["not_an_image"] * 6 + ["not_found"] * 2
    assert not requests


def test_the_command_writes_an_annotated_video(moving_video, moving_frames, empty_directory):
    Path("a.mov").write_bytes(moving_video)
    assert (
        "a.mov, track 1, 0.0 to 2.0 s (3 frames)"
        in invoke_cli("predict a.mov --every 1 --annotate out").out
    )
    with av.open("out/a.mov.mp4") as container:
        frames = [
            (frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]
    assert [time for time, _ in frames] == pytest.approx(np.arange(18) / FRAME_RATE, abs=0.002)
    box_lefts = []
    for (_, annotated), original in zip(frames[:13], moving_frames, strict=False):
        is_added_blue = annotated[:240, :, 2].astype(int) - original[..., 2] > 50
        box_lefts.append(np.flatnonzero(is_added_blue.sum(0) > 30)[0])
    assert np.diff(box_lefts) == pytest.approx(8, abs=3)  # it follows the face between samples
