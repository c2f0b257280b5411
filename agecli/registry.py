"""Lookup of methods and feature extractors by name, built in or from a package's entry points.

Nothing is imported until it is requested, and entry points are read only for an unknown name.
"""

import pkgutil
from dataclasses import dataclass
from functools import cache
from typing import Any

from agecli.errors import AgecliError


@dataclass(frozen=True, eq=False)
class Registry:
    """Names of one kind of component.

    Attributes
    ----------
    component_type : str
        The noun that error messages use.
    entry_point_group : str
        The entry point group through which other packages add components.
    built_ins : dict of str to str
        The `module:attribute` of each built-in component.
    """

    component_type: str
    entry_point_group: str
    built_ins: dict[str, str]

    def list_names(self) -> list[str]:
        """Return the built-in names, then the plug-ins' in alphabetical order."""
        return list(self.built_ins | _read_entry_points(self.entry_point_group))

    def load(self, name: str) -> Any:
        """Import and return the component called `name`.

        Raises
        ------
        AgecliError
            If no component has that name, or its plug-in cannot be imported.
        """
        if name in self.built_ins:
            return pkgutil.resolve_name(self.built_ins[name])
        if not (target := _read_entry_points(self.entry_point_group).get(name)):
            raise AgecliError(
                f"{self.component_type} must be one of {', '.join(self.list_names())}, got "
                f"{name!r}; install the plug-in that provides it, or upgrade agecli"
            )
        try:
            return pkgutil.resolve_name(target)
        except (ImportError, AttributeError) as error:
            raise AgecliError(
                f"the plug-in {self.component_type} {name!r} ({target}) cannot be imported: {error}"
            ) from error


@cache
def _read_entry_points(group: str) -> dict[str, str]:
    from importlib.metadata import entry_points

    return dict(sorted((point.name, point.value) for point in entry_points(group=group)))


METHODS = Registry(
    "method",
    "agecli.methods",
    {
        "sce-ldl": "agecli.learning.methods.sce_ldl.method:SCE_LDL",
        "ce-ldl": "agecli.learning.methods.sce_ldl.method:CE_LDL",
        "iis-ldl": "agecli.learning.methods.iis_ldl:IIS_LDL",
        "bfgs-ldl": "agecli.learning.methods.bfgs_ldl:BFGS_LDL",
        "cpnn": "agecli.learning.methods.cpnn.method:CPNN",
        "ohrank": "agecli.learning.methods.ohrank:OHRANK",
        "kpls": "agecli.learning.methods.kpls:KPLS",
    },
)
EXTRACTORS = Registry(
    "extractor",
    "agecli.extractors",
    {
        "bif": "agecli.features.bif.extractor:BifExtractor",
        "cnn": "agecli.features.cnn:CnnExtractor",
        "onnx": "agecli.features.onnx:OnnxExtractor",
        "import": "agecli.features.precomputed:PrecomputedExtractor",
    },
)
