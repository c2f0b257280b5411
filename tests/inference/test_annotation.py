import itertools
from pathlib import Path

import numpy as np
from helpers import invoke_cli, make_portrait
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from agecli.reporting.label_placement import LabelLayout

BOXES = st.tuples(st.floats(-20, 380), st.floats(-20, 280), st.floats(10, 90), st.floats(10, 90))


def overlaps(first, second):
    return all(
        first[axis] < second[axis] + second[axis + 2]
        and second[axis] < first[axis] + first[axis + 2]
        for axis in (0, 1)
    )


@given(st.lists(BOXES, min_size=1, max_size=25))
def test_labels_cover_neither_faces_nor_each_other(boxes):
    layout = LabelLayout((400, 600), boxes, footer_top=300)
    labels = [layout.place_label(box, (45.5, 17), np.inf) for box in boxes]
    assert all(0 <= x <= 400 - width and 0 <= y <= 600 - height for x, y, width, height in labels)
    assert not any(itertools.starmap(overlaps, itertools.product(labels, boxes)))
    assert not any(itertools.starmap(overlaps, itertools.combinations(labels, 2)))


def test_a_face_that_fills_the_image_gets_its_label_in_a_footer(
    empty_directory, predictor, portrait
):
    x, y, width, height = predictor.predict(portrait)[0].box
    Image.fromarray(portrait).crop((x - 5, y, x + width + 5, y + height)).save("a.png")
    assert invoke_cli("predict a.png --annotate out --json").json["age"] is not None
    assert Image.open("out/a.png.jpg").height > 480 + 10


def test_another_sources_output_is_not_replaced(empty_directory):
    for index, directory in enumerate(("monday", "tuesday")):
        Path(directory).mkdir()
        make_portrait(index).save(f"{directory}/IMG_1.jpg")
    invoke_cli("predict monday --annotate out")
    first = Path("out/IMG_1.jpg").read_bytes()
    assert "IMG_1-2.jpg" in invoke_cli("predict tuesday --annotate out").err
    assert Path("out/IMG_1.jpg").read_bytes() == first != Path("out/IMG_1-2.jpg").read_bytes()
    for directory in ("tuesday", "monday"):
        invoke_cli(f"predict {directory} --annotate out --coverage 50%")
    assert sorted(path.name for path in Path("out").glob("*.jpg")) == ["IMG_1-2.jpg", "IMG_1.jpg"]
    assert Path("out/IMG_1.jpg").read_bytes() != first
