"""The settings of one experiment, from the command line or a TOML file."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    field_validator,
    model_validator,
)

from kernelbandits._internal.validation import prefix_errors
from kernelbandits.parameters import Real
from kernelbandits.policies.arms import Arms
from kernelbandits.service.database.experiments import DEFAULT_EXPERIMENT

MAX_REWARD = 1e15
DEFAULT_HOLDOUT_SHARE = 0.1

# On the command line these define the default experiment. Other options apply to every experiment.
_MODEL_OPTIONS = {
    "arms",
    "arm_features",
    "arm_range",
    "policy",
    "control",
    "holdout",
    "replace_model",
}
_PATH_OPTIONS = ("policy", "arm_features")
_EXPERIMENT_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


def _split_text(separator: str) -> BeforeValidator:
    return BeforeValidator(
        lambda value: [*map(str.strip, value.split(separator))] if isinstance(value, str) else value
    )


type _Reward = Annotated[float, Field(ge=-MAX_REWARD, le=MAX_REWARD)]


class Settings(BaseModel):
    """The fields are the options of `kernelbandits serve`, and the keys of its TOML file."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    missing_reward: _Reward | None  # None ignores a decision without a reward
    reward_window: float = Field(600.0, gt=0)
    reward_range: Annotated[tuple[_Reward, _Reward], _split_text(":")] = (-MAX_REWARD, MAX_REWARD)
    reward_aggregation: Literal["first", "sum", "max"] = "first"
    arms: Annotated[list[str] | None, _split_text(",")] = None
    arm_features: Path | None = None
    arm_range: InstanceOf[Real] | None = None
    policy: Path | None = None
    replace_model: bool = False
    min_probability: float | None = Field(None, ge=0)
    half_life: float | None = Field(None, ge=1)
    control: str | None = None
    holdout: float | None = Field(None, ge=0, lt=1)
    retention_days: float | None = Field(None, gt=0)
    history_megabytes: float = Field(500.0, ge=0)
    seed: int | None = None

    @property
    def holdout_share(self) -> float:
        return DEFAULT_HOLDOUT_SHARE if self.holdout is None else self.holdout

    @property
    def defines_arms(self) -> bool:
        return any((self.policy, self.arms, self.arm_features, self.arm_range))

    @field_validator("missing_reward", mode="before")
    @classmethod
    def _parse_missing_reward(cls, value: Any) -> Any:
        try:
            return None if value in (None, "ignore") else float(value)
        except TypeError, ValueError:
            raise ValueError(f"expected a number or 'ignore', not {value!r}") from None

    @field_validator("arm_range", mode="before")
    @classmethod
    def _parse_arm_range(cls, value: Any) -> Any:
        bounds = value.split(":") if isinstance(value, str) else value
        if not isinstance(bounds, list) or len(bounds) not in (2, 3):
            raise ValueError(f"expected LOW:HIGH or LOW:HIGH:STEP, not {value!r}")
        return Real(*(float(str(bound)) for bound in bounds))

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.arms is not None and not all(Arms(self.arms).names):
            raise ValueError("--arms: a name cannot be empty")
        if self.arm_range and (self.arms or self.arm_features):
            raise ValueError("--arm-range excludes --arms and --arm-features")
        if self.reward_range[0] >= self.reward_range[1]:
            raise ValueError("--reward-range: LOW must be less than HIGH")
        if self.holdout and self.control is None:
            raise ValueError("--holdout needs --control, the arm that the holdout gets")
        return self


def load_settings(options: Mapping[str, Any], config_path: Path | None) -> dict[str, Settings]:
    """The settings of each experiment by name. `options` are those given on the command line."""
    if config_path is None:
        return {DEFAULT_EXPERIMENT: _validate_settings(options)}
    shared = {key: value for key, value in options.items() if key not in _MODEL_OPTIONS}
    settings_by_name = {} if shared == options else load_settings(options, None)
    with prefix_errors(str(config_path)):
        for name, table in _read_tables(config_path).items():
            with prefix_errors(f"[experiments.{name}]"):
                if name in settings_by_name:
                    raise ValueError("the command line also defines this experiment")
                if not _EXPERIMENT_NAME.fullmatch(name):
                    raise ValueError("a name is up to 64 letters, digits, '_', '.' and '-'")
                values = {key.replace("-", "_"): value for key, value in table.items()}
                for key in _PATH_OPTIONS:
                    if isinstance(values.get(key), str):
                        values[key] = config_path.parent / values[key]
                settings_by_name[name] = _validate_settings(shared | values)
    return settings_by_name


def _read_tables(config_path: Path) -> dict[str, dict[str, Any]]:
    document = tomllib.loads(config_path.read_text(encoding="utf-8-sig"))
    tables = document.pop("experiments", None)
    if document:
        raise ValueError(f"the key {next(iter(document))!r} is outside [experiments.NAME]")
    if not (tables and type(tables) is dict and {*map(type, tables.values())} == {dict}):
        raise ValueError("expected one or more tables [experiments.NAME]")
    return tables


def _validate_settings(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        # A misspelt key explains the missing one.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            message = "there is no such option"
        elif first["type"] == "missing":
            message = (
                "expected LOW:HIGH" if first["loc"][1:] else "a number or 'ignore' is required"
            )
        option = f"--{first['loc'][0]}: ".replace("_", "-") if first["loc"] else ""
        raise ValueError(option + message) from None
