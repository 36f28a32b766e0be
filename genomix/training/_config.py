"""A run's settings, checked. The defaults are in conf/, and docs/training.md explains each key."""

import dataclasses
import difflib
import math
import os
import types
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin, get_type_hints

from genomix._errors import InputError
from genomix._storage import user_path

File = NewType("File", str)  # Made absolute, so that a saved config works from any folder.
Count = Annotated[int, "a whole number above 0", lambda value: value > 0]
Whole = Annotated[int, "a whole number, 0 or more", lambda value: value >= 0]
Seed = Annotated[int, "a whole number from 0 up to 2**63", lambda value: 0 <= value < 2**63]
Positive = Annotated[float, "a number above 0", lambda value: value > 0]
NotNegative = Annotated[float, "a number, 0 or more", lambda value: value >= 0]
Fraction = Annotated[float, "a number from 0 up to 1", lambda value: 0 <= value < 1]
Backend = Literal["auto", "fused", "portable", "reference"]

# What may change when a run is resumed: where and how it runs, not what it computes.
_INCIDENTAL = {
    "output_dir",
    "resume",
    "overwrite",
    "test",
    "logger",
    "logger.name",
    "model.backend",
    "data.num_workers",
    "data.per_base_gb",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.cuda_graph",
    "trainer.activation_checkpointing",
    "trainer.enable_progress_bar",
}


@dataclasses.dataclass(frozen=True)
class DataConfig:
    fasta: File | None
    targets: File | list[File] | None
    labels: File | None
    regions: File | None
    blacklist: File | None
    train: list[str] | None
    valid: list[str] | None
    test: list[str] | None
    columns: list[str] | None
    task: Literal["regression", "binary", "classes"] | None
    valid_fraction: Fraction
    test_fraction: Fraction
    batch_size: Count
    max_shift: Whole | None
    reverse_complement: bool | None
    num_workers: Whole | None
    per_base_gb: NotNegative

    def __post_init__(self) -> None:
        if self.fasta is None or (self.targets is None) == (self.labels is None):
            raise InputError(
                "training needs data.fasta, and either data.targets or data.labels",
                remedy="To try genomix on its sample data, run: genomix train experiment=sample",
            )
        for_tracks = ("regions", "blacklist", "train", "valid", "test", "max_shift")
        for key in for_tracks if self.labels else ("columns", "task"):
            if getattr(self, key) is not None:
                raise InputError(
                    f"data.{key} does not apply to data.{'labels' if self.labels else 'targets'}"
                )


@dataclasses.dataclass(frozen=True)
class NewModelConfig:
    window: Count | None
    bin_size: Count
    crop: Whole
    backend: Backend
    architecture: dict[str, Any]  # Every other key under `model`; the trunk's class checks them.


@dataclasses.dataclass(frozen=True)
class PretrainedConfig:
    pretrained: str
    freeze_trunk: bool
    window: Count | None
    crop: Whole | None
    backend: Backend

    def __post_init__(self) -> None:
        if (path := user_path(self.pretrained)).exists():  # Otherwise a bundled model's name.
            object.__setattr__(self, "pretrained", str(path.absolute()))


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
    name: Literal["adamw", "muon"]
    lr: Positive
    weight_decay: NotNegative
    warmup_fraction: Fraction
    decay: Literal["cosine", "linear", "none"]


@dataclasses.dataclass(frozen=True)
class TrainerConfig:
    max_steps: Count
    max_epochs: Count | None
    val_check_interval: Count
    log_every_n_steps: Count
    patience: Count | None
    gradient_clip_val: Positive | None
    accumulate_grad_batches: Count
    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: Count | Literal["auto"]
    num_nodes: Count | Literal["auto"]
    precision: Literal["auto", "bf16-mixed", "32-true", 32]
    deterministic: bool
    cuda_graph: bool | Literal["auto"]
    activation_checkpointing: bool
    enable_progress_bar: bool


@dataclasses.dataclass(frozen=True)
class LoggerConfig:
    name: Literal["csv", "tensorboard"]


@dataclasses.dataclass(frozen=True)
class Config:
    output_dir: File | None
    resume: bool
    overwrite: bool
    seed: Seed
    test: bool
    loss: Literal["poisson", "poisson_multinomial"]
    data: DataConfig
    model: NewModelConfig | PretrainedConfig
    optimizer: OptimizerConfig
    trainer: TrainerConfig
    logger: LoggerConfig

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("resume=true and overwrite=true contradict each other")
        if self.resume and self.output_dir is None:
            raise InputError("resume=true needs output_dir, the folder of the run to continue")

    def plain(self) -> dict[str, Any]:
        """The nested dictionaries that `parse_config` takes."""
        values = dataclasses.asdict(self)
        values["model"].update(values["model"].pop("architecture", {}))
        return values


def parse_config(values: Mapping[str, Any]) -> Config:
    return _section(Config, _plain(values), "")


def is_incidental(key: str) -> bool:
    return key in _INCIDENTAL


def differences(before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """The settings that would make a resumed run a different one. Keys added since `before` pass."""
    for name, old in before.items():
        new, key = now.get(name), prefix + name
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            yield from differences(old, new, f"{key}.")
        elif old != new and not is_incidental(key):
            yield f"{key} was {old}, and is now {new}"


def _plain(value: Any) -> Any:
    """Built-in containers, which is all that a checkpoint or a model file can hold."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return [_plain(item) for item in value]


def _section(section: Any, values: Any, prefix: str) -> Any:
    if not isinstance(values, dict):
        raise InputError(f"{prefix.rstrip('.')} must be a group of settings, not {values!r}")
    if section == NewModelConfig | PretrainedConfig:
        section = PretrainedConfig if "pretrained" in values else NewModelConfig
    hints = get_type_hints(section, include_extras=True)
    if section is NewModelConfig:
        own = {key: value for key, value in values.items() if key in hints and key != "architecture"}
        values = {**own, "architecture": {key: value for key, value in values.items() if key not in own}}
    for key in values:
        if key not in hints:
            raise unknown_key(prefix + key, [prefix + known for known in hints])
    parsed = {}
    for name, hint in hints.items():
        if name not in values:
            raise InputError(f"the config lacks {prefix}{name}")
        if any(dataclasses.is_dataclass(option) for option in (hint, *get_args(hint))):
            parsed[name] = _section(hint, values[name], f"{prefix}{name}.")
            continue
        try:
            parsed[name] = _converted(hint, values[name])
        except ValueError as expected:
            raise InputError(f"{prefix}{name} must be {expected}, not {values[name]!r}") from None
    return section(**parsed)


def unknown_key(key: str, known: list[str]) -> InputError:
    if key == "experiment":
        return InputError(
            "the experiment's keys landed under `experiment`",
            remedy="Start its file with `# @package _global_`",
        )
    same_name = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    close = same_name or difflib.get_close_matches(key, known, n=1)
    remedy = f"Did you mean {close[0]}?" if close else "`genomix train --cfg job` lists the keys"
    return InputError(f"unknown config key {key}", remedy=remedy)


def _converted(hint: Any, value: Any) -> Any:
    """`value` as the type `hint`, or a ValueError that says what was expected."""
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        expected = []
        for option in options:
            try:
                return _converted(option, value)
            except ValueError as error:
                expected.append(str(error))
        raise ValueError(" or ".join(dict.fromkeys(expected)))
    if origin is Literal:
        if value not in options:
            raise ValueError(" or ".join(map(str, options)))
        return value
    if origin is Annotated:
        number, description, allowed = options
        is_number = type(value) in (int, float) and math.isfinite(value) and number(value) == value
        if not (is_number and allowed(value)):
            raise ValueError(description)
        return number(value)
    if origin is list:
        return [_converted(options[0], item) for item in (value if isinstance(value, list) else [value])]
    if hint in (str, File):
        # Hydra reads chromosome 1 as a number. A float is refused: 1.10 and 1.1 are different names.
        if type(value) not in (str, int) or value == "":
            raise ValueError("a path" if hint is File else "a name")
        return str(user_path(str(value)).absolute()) if hint is File else str(value)
    if not isinstance(value, origin or hint):
        raise ValueError({bool: "true or false", types.NoneType: "null"}.get(hint, "a group of settings"))
    return value
