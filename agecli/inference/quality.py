"""Quality flags of aligned faces, and the reason where an age would be a guess."""

from dataclasses import dataclass

import numpy as np

from agecli.faces.quality import compute_brightness, compute_nose_offset, compute_outside_fraction
from agecli.features.cnn import CONDITIONS

QUALITY_FLAGS = ("dark", "blurred", "eyes_covered", "profile", "cut_off")
# In order of precedence.
REASONS = {
    "too_dark": "face too dark to estimate an age",
    "cut_off": "too much of the face is outside the image",
    "too_blurred": "face too blurred to estimate an age",
    "not_upright": "no upright face at these landmarks",
    "not_photograph": "not a photograph of a face",
    "eyes_covered": "no age estimated, since the eyes are covered",
}

# Chosen on the calibration faces; docs/model-card.md gives their effect. A pair is (flag, reason).
BRIGHTNESS_THRESHOLDS = (70, 28)
OUTSIDE_FRACTION_THRESHOLDS = (0.05, 0.35)
BLUR_LOGIT_THRESHOLDS = (-1.0, 2.0)
EYES_LOGIT_THRESHOLDS = (-1.0, 2.0)
PROFILE_NOSE_OFFSET = 0.33
NOT_PHOTOGRAPH_LOGIT = -3.0
NOT_UPRIGHT_LOGIT = -1.0


@dataclass(frozen=True)
class FaceQuality:
    """A subset of `QUALITY_FLAGS`, and a key of `REASONS` if the face must get no age."""

    quality_flags: tuple[str, ...]
    reason_code: str | None

    @property
    def reason(self) -> str | None:
        """The message for `reason_code`."""
        return REASONS[self.reason_code] if self.reason_code else None


def assess_quality(
    crops: np.ndarray,
    condition_logits: np.ndarray,
    landmarks: np.ndarray,
    image_sizes: np.ndarray,
    pre_aligned: bool,
) -> list[FaceQuality]:
    """Return the quality of each face.

    Parameters
    ----------
    crops : ndarray of shape (n, 144, 144, 3)
        Aligned RGB crops; at least one.
    condition_logits : ndarray of shape (n, 4)
        The bundled network's outputs for `CONDITIONS`.
    landmarks : ndarray of shape (n, 5, 2)
        In image coordinates.
    image_sizes : ndarray of shape (n, 2)
        The width and height of each face's image.
    pre_aligned : bool
        Whether the crops are the user's own rather than aligned by agecli.
    """
    logits = dict(zip(CONDITIONS, condition_logits.T, strict=True))
    brightness = compute_brightness(crops)
    nose_offsets = compute_nose_offset(landmarks)
    outside_fractions = compute_outside_fraction(landmarks, image_sizes)

    flags = {
        "dark": brightness < BRIGHTNESS_THRESHOLDS[0],
        "blurred": logits["blurred"] > BLUR_LOGIT_THRESHOLDS[0],
        "eyes_covered": logits["eyes_covered"] > EYES_LOGIT_THRESHOLDS[0],
        "profile": nose_offsets > PROFILE_NOSE_OFFSET,
        "cut_off": outside_fractions > OUTSIDE_FRACTION_THRESHOLDS[0],
    }
    reasons = {
        "too_dark": brightness < BRIGHTNESS_THRESHOLDS[1],
        "cut_off": outside_fractions > OUTSIDE_FRACTION_THRESHOLDS[1],
    }
    # The network's conditions are reliable only in agecli's own alignment.
    if not pre_aligned:
        reasons |= {
            "too_blurred": logits["blurred"] > BLUR_LOGIT_THRESHOLDS[1],
            "not_upright": logits["not_upright"] > NOT_UPRIGHT_LOGIT,
            "not_photograph": logits["not_photograph"] > NOT_PHOTOGRAPH_LOGIT,
            "eyes_covered": logits["eyes_covered"] > EYES_LOGIT_THRESHOLDS[1],
        }
    return [
        FaceQuality(
            tuple(name for name, is_set in flags.items() if is_set[index]),
            next((code for code, is_set in reasons.items() if is_set[index]), None),
        )
        for index in range(len(crops))
    ]
