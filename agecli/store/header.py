"""The header of an artifact, and its serialization as HDF5 attributes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from agecli.config import Settings
from agecli.runtime.hashing import compute_fingerprint

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Header:
    """What an artifact is, and what it was made from.

    Attributes
    ----------
    artifact_type : str
    config : dict
        The settings of every stage up to this one, under their public names.
    image_fingerprint, label_fingerprint : str
        Separate fingerprints of the images and of their labels.
    input_fingerprint : str
        The fingerprint of the upstream artifact.
    metadata : dict
        The command, scores and other values that JSON can represent.
    """

    artifact_type: str
    config: Settings
    image_fingerprint: str
    label_fingerprint: str
    input_fingerprint: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        """A digest of the artifact's type, configuration, images and labels."""
        return compute_fingerprint(
            self.artifact_type, self.config, self.image_fingerprint, self.label_fingerprint
        )

    def derive(self, artifact_type: str, settings: Settings, **metadata: Any) -> Header:
        """Return the header of an artifact that is made from this one."""
        return Header(
            artifact_type,
            self.config | settings,
            self.image_fingerprint,
            self.label_fingerprint,
            self.fingerprint,
            metadata,
        )

    def to_attributes(self) -> dict[str, Any]:
        """Return the HDF5 attributes that `docs/files.md` lists."""
        return {
            "format": "agecli",
            "format_version": FORMAT_VERSION,
            "kind": self.artifact_type,
            "recipe": json.dumps(self.config),
            "pixels": self.image_fingerprint,
            "labels": self.label_fingerprint,
            "input": self.input_fingerprint,
            "details": json.dumps(self.metadata),
        }

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        """Invert `to_attributes`."""
        return cls(
            artifact_type=str(attributes["kind"]),
            config=dict(json.loads(attributes["recipe"])),
            image_fingerprint=str(attributes["pixels"]),
            label_fingerprint=str(attributes["labels"]),
            input_fingerprint=str(attributes["input"]),
            metadata=dict(json.loads(attributes["details"])),
        )
