"""Face proposals from YuNet (Wu, Peng and Yu, 2023), run in batches by ONNX Runtime."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np

from agecli.faces.proposals import Proposals
from agecli.runtime.onnx_session import create_session

STRIDES = (8, 16, 32)
MARGIN = 8  # YuNet misses faces that touch the border, as those in tight crops do
MIN_SCORE = 0.5
NMS_THRESHOLD = 0.3
MAX_BATCH_PIXELS = 80_000  # larger batches no longer fit the processor's cache
_OUTPUT_NAMES = [f"{name}_{stride}" for name in ("cls", "obj", "bbox", "kps") for stride in STRIDES]
# The input's shape in the model's protobuf: 1 x 3 x 640 x 640, and ? x 3 x h x w in as many bytes.
# The file is pinned by its SHA-256, and importing `onnx` to edit it would slow down every start.
_STATIC_SHAPE = b"\n\x02\x08\x01\n\x02\x08\x03\n\x03\x08\x80\x05\n\x03\x08\x80\x05"
_DYNAMIC_SHAPE = b"\n\x02\x12\x00\n\x02\x08\x03\n\x03\x12\x01h\n\x03\x12\x01w"


class YuNet:
    """The default `Detector`. `weights` is the content of `face_detection_yunet_2023mar.onnx`."""

    name = "yunet"
    min_face_width = 14
    refinement_count = 1
    search_level_count = 1

    def __init__(self, weights: bytes) -> None:
        self._session = create_session(weights.replace(_STATIC_SHAPE, _DYNAMIC_SHAPE))

    def propose(self, images: Sequence[np.ndarray], search_level: int = 0) -> list[Proposals]:
        """Return the proposals in each RGB image `(height, width, 3)`."""
        indices_by_shape = defaultdict(list)
        for index, image in enumerate(images):
            padded = (-(-(side + 2 * MARGIN) // 32) * 32 for side in image.shape[:2])
            indices_by_shape[tuple(padded)].append(index)
        proposals: dict[int, Proposals] = {}
        for (height, width), indices in indices_by_shape.items():
            batch_size = max(MAX_BATCH_PIXELS // (height * width), 1)
            for start in range(0, len(indices), batch_size):
                batch = indices[start : start + batch_size]
                results = self._run([images[index] for index in batch], height, width)
                proposals.update(zip(batch, results, strict=True))
        return [proposals[index] for index in range(len(images))]

    def _run(self, images: list[np.ndarray], height: int, width: int) -> list[Proposals]:
        count = len(images)
        pixels, origins = np.zeros((count, 3, height, width), np.float32), np.empty((count, 2))
        for index, image in enumerate(images):
            row_count, column_count = image.shape[:2]
            top, left = (height - row_count) // 2, (width - column_count) // 2
            planar_bgr = image.transpose(2, 0, 1)[::-1]
            pixels[index, :, top : top + row_count, left : left + column_count] = planar_bgr
            origins[index] = left, top
        outputs = self._session.run(_OUTPUT_NAMES, {"input": pixels})
        # The graph flattens the batch into its list of anchors.
        class_scores, object_scores, boxes, offsets = (
            np.concatenate(
                [part.reshape(count, -1, part.shape[2]) for part in outputs[i : i + 3]], 1
            )
            for i in range(0, len(outputs), 3)
        )
        squared_scores = (class_scores * object_scores)[..., 0]
        rows, anchors = np.nonzero(squared_scores >= MIN_SCORE**2)
        scores, boxes = np.sqrt(squared_scores[rows, anchors]), boxes[rows, anchors]
        positions, strides = (values[anchors] for values in _get_anchors(height, width))
        sizes = np.exp(boxes[:, 2:]) * strides
        corners = positions + boxes[:, :2] * strides - sizes / 2
        rectangles = np.hstack([corners, sizes]).tolist()
        kept = np.array(
            cv2.dnn.NMSBoxesBatched(rectangles, scores.tolist(), rows.tolist(), 0, NMS_THRESHOLD),
            np.intp,
        )
        kept = kept[np.argsort(rows[kept], kind="stable")]
        rows = rows[kept]
        landmarks = offsets[rows, anchors[kept]].reshape(-1, 5, 2) * strides[kept, None]
        landmarks += (positions[kept] - origins[rows])[:, None]
        scores, bounds = scores[kept], rows.searchsorted(np.arange(count + 1)).tolist()
        return [
            Proposals(landmarks[start:end], scores[start:end]) for start, end in pairwise(bounds)
        ]


@lru_cache(maxsize=64)
def _get_anchors(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the anchors' x and y, `(m, 2)`, and strides, `(m, 1)`, in the outputs' order."""
    grids = [np.mgrid[:height:stride, :width:stride].reshape(2, -1)[::-1].T for stride in STRIDES]
    strides = np.repeat(STRIDES, [len(grid) for grid in grids])[:, None]
    return np.concatenate(grids).astype(float), strides.astype(float)
