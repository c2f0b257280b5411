"""The trained files bundled with agecli. `docs/model-card.md` describes them."""

from pathlib import Path

DIRECTORY = Path(__file__).parent
LANDMARK_NETWORK = DIRECTORY / "points.onnx"
SYNTHETIC_FACE_MODEL = DIRECTORY / "portraits.npz"
# The age network is stored once, inside the model that is built on it.
MODEL = DIRECTORY / "model.h5"
RELEASED_NETWORKS = DIRECTORY / "networks.sha256"


def read_network_digests() -> list[str]:
    """Return the SHA-256 of every released age network; the last one is `MODEL`'s."""
    return RELEASED_NETWORKS.read_text().split()


def get_signatures_path(network_digest: str) -> Path:
    """Return the file of near-duplicate signatures of the faces that a network was trained on."""
    return DIRECTORY / f"training-faces-{network_digest[:16]}.npy"
