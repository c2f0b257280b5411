"""A scikit-learn regressor, named by `module:Class(name=value, ...)`, as a `Method`."""

import ast
import pkgutil
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from agecli.config import PipelineConfig
from agecli.errors import AgecliError
from agecli.learning.methods.base import EpochCallback, Hyperparameters, Method
from agecli.learning.training_data import Parameters, TrainingData

EXAMPLE = "sklearn.svm:SVR(C=10,kernel=rbf)"
# A linear regressor can predict negative probabilities, whose KL divergence would be infinite.
MIN_PROBABILITY = 1e-4


@dataclass
class ScikitLearnMethod(Method):
    """A regressor that is fitted on the preprocessed features. A model file cannot store it.

    Attributes
    ----------
    display_name : str
        The class name with its arguments.
    regressor : estimator
        The unfitted regressor, which every fit clones.
    """

    display_name: str
    regressor: Any
    supports_unordered_labels = True

    @classmethod
    def from_specification(cls, specification: str) -> Self:
        """Import the class that `specification` names, and pass it the literal arguments.

        Raises
        ------
        AgecliError
            If the syntax, the import path or an argument's name is invalid, or the class is not a
            scikit-learn regressor.
        """
        from sklearn.base import BaseEstimator, is_regressor

        import_path, parenthesis, arguments = specification.partition("(")
        keywords = _parse_arguments(specification, parenthesis + arguments) if parenthesis else {}
        try:
            regressor_class = pkgutil.resolve_name(import_path.strip())
        except (ImportError, AttributeError, ValueError) as error:
            raise AgecliError(
                f"{import_path!r} cannot be imported ({error}); a regressor is written as "
                f"{EXAMPLE!r}, and its module must be installed or on PYTHONPATH"
            ) from error
        not_regressor = f"{import_path!r} must be a scikit-learn regressor class"
        if not (isinstance(regressor_class, type) and issubclass(regressor_class, BaseEstimator)):
            raise AgecliError(f"{not_regressor}, got {regressor_class!r:.80}")
        try:
            regressor = regressor_class(**keywords)
        except TypeError as error:
            raise AgecliError(f"{specification}: {error}") from error
        if not is_regressor(regressor):
            raise AgecliError(f"{not_regressor}, got another type of estimator")
        listed = ", ".join(f"{name}={value}" for name, value in keywords.items())
        return cls(regressor_class.__name__ + (listed and f"({listed})"), regressor)

    def fit(
        self,
        data: TrainingData,
        config: PipelineConfig,
        hyperparameters: Hyperparameters,
        epoch_callback: EpochCallback | None = None,
    ) -> Parameters:
        from sklearn.base import clone
        from sklearn.multioutput import MultiOutputRegressor
        from sklearn.utils import get_tags

        regressor = clone(self.regressor)
        if regressor.get_params().get("random_state", 0) is None:
            regressor.set_params(random_state=data.seed)
        if not data.is_ordinal and not get_tags(regressor).target_tags.multi_output:
            regressor = MultiOutputRegressor(regressor)
        try:
            # Methods share `data`, and a regressor may overwrite its input (`copy_X=False`).
            targets = data.ages if data.is_ordinal else data.targets
            regressor.fit(data.features.astype(float), targets.astype(float))
        except Exception as error:
            raise AgecliError(f"{self.display_name} failed in fit: {error}") from error
        container = np.empty((), object)
        container[()] = regressor  # np.array would unpack an ensemble, which is a sequence
        return {"regressor": container, "is_ordinal": np.array(data.is_ordinal)}

    def predict(self, parameters: Parameters, features: np.ndarray) -> np.ndarray:
        try:
            output = np.asarray(parameters["regressor"].item().predict(features.astype(float)))
        except Exception as error:
            raise AgecliError(f"{self.display_name} failed in predict: {error}") from error
        if not np.isfinite(output).all():
            raise AgecliError(f"{self.display_name} must predict finite values, got NaN or inf")
        if parameters["is_ordinal"]:
            return output.reshape(len(features)).astype(float)
        output = np.maximum(output, MIN_PROBABILITY)
        return output / output.sum(1, keepdims=True)


def _parse_arguments(specification: str, arguments: str) -> dict[str, Any]:
    """Parse `(name=value, ...)`, where a value is a Python literal or an unquoted word."""
    try:
        match ast.parse(f"f{arguments}", mode="eval").body:
            case ast.Call(ast.Name(), [], keywords) if all(keyword.arg for keyword in keywords):
                return {str(keyword.arg): _parse_value(keyword.value) for keyword in keywords}
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        pass
    raise AgecliError(
        f"arguments must be `name=value` pairs with literal values, as in {EXAMPLE!r}, "
        f"got {specification!r}"
    )


def _parse_value(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return {"true": True, "false": False}.get(node.id, node.id)
    return ast.literal_eval(node)
