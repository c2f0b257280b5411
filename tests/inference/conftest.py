import io

import numpy as np
import pytest
import skimage.data
from PIL import Image

import agecli


@pytest.fixture(scope="session")
def predictor():
    return agecli.AgePredictor(detector="cascade")


@pytest.fixture(scope="session")
def portrait():
    """The head of scikit-image's astronaut, of shape (220, 200, 3)."""
    return np.ascontiguousarray(skimage.data.astronaut()[10:230, 125:325])


@pytest.fixture(scope="session")
def portrait_png(portrait):
    content = io.BytesIO()
    Image.fromarray(portrait).save(content, "PNG")
    return content.getvalue()


@pytest.fixture(scope="session")
def two_faces(portrait):
    """The portrait at its own size on the left, and 1.5 times as large on the right."""
    canvas = Image.new("RGB", (560, 340), "gray")
    canvas.paste(Image.fromarray(portrait), (10, 60))
    canvas.paste(Image.fromarray(portrait).resize((300, 330)), (250, 0))
    return canvas
