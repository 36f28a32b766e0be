"""From Hydra overrides to plain configs.

This uses the compose API, since `@hydra.main` takes over the arguments, the logging and the errors.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError, safe_load

from genomix import InputError
from genomix._storage import user_path
from genomix.data._packaged import packaged_folder

Config = dict[str, Any]


def compose_runs(texts: list[str], multirun: bool, config_dir: Path | None) -> list[tuple[str, Config]]:
    """Each run's config, with the overrides that set it apart in a sweep."""
    OmegaConf.register_new_resolver(
        "data_samples", lambda: str(packaged_folder("data_samples")), replace=True
    )
    if config_dir is not None and not config_dir.is_dir():
        raise InputError("no such folder", config_dir)
    search = [f"hydra.searchpath=[{_quoted(f'file://{config_dir.absolute()}')}]"] if config_dir else []
    overrides = [_parsed(text) for text in texts]
    keys = {override.key_or_group for override in overrides}
    if "data.labels" in keys and not keys & {"model", "experiment"}:
        # `small` would pool a short sequence to almost nothing.
        overrides.append(_parsed("experiment=labels"))
    swept = [index for index, override in enumerate(overrides) if override.is_sweep_override()]
    if swept and not multirun:
        raise InputError(
            f"{texts[swept[0]]} has several values",
            remedy="Add --multirun to sweep over them, or write a list as [a,b]",
        )
    try:
        with initialize_config_dir(str(packaged_folder("conf")), version_base="1.3"):
            jobs = [[override.input_line or "" for override in overrides]]
            if swept:
                (jobs,) = BasicSweeper.split_arguments(overrides, max_batch_size=None)
            runs = [(_swept_part(job, overrides), _composed(job, search)) for job in jobs]
    except MissingConfigException as error:
        choices = f"Choose from {', '.join(error.options)}" if error.options else None
        raise InputError(f"there is no config {error.missing_cfg_file}", remedy=choices) from None
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} needs a value") from None
    except (HydraException, OmegaConfBaseException, ValueError, YAMLError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(" ".join(str(error).split())) from None
    if multirun:
        for number, (_, config) in enumerate(runs):
            if config.get("output_dir") is not None and not _sweeps(overrides, "output_dir"):
                config["output_dir"] = str(Path(str(config["output_dir"])) / str(number))
    return [(swept_part, _resumed(config, overrides)) for swept_part, config in runs]


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _parsed(text: str) -> Override:
    key, equals, value = text.partition("=")
    if key.lstrip("+~").startswith(("hydra.", "hydra/")):
        raise InputError(f"{key} has no effect in genomix", remedy="Name the folder with output_dir=DIR")
    candidates = [text] if equals or key.startswith("~") else []
    if equals:  # Hydra's grammar refuses accents, brackets and = in a bare value, and file names have them.
        is_list = value.startswith("[") and value.endswith("]") and not {"'", '"'} & set(value)
        items = ",".join(_quoted(item.strip()) for item in value[1:-1].split(","))
        candidates.append(f"{key}=[{items}]" if is_list else f"{key}={_quoted(value)}")
    for candidate in candidates:
        try:
            return OverridesParser.create().parse_overrides([candidate])[0]
        except HydraException:
            continue
    raise InputError(f"cannot read the override {text!r}", remedy="Write it as KEY=VALUE")


def _sweeps(overrides: list[Override], key: str) -> bool:
    return any(override.is_sweep_override() and override.get_key_element() == key for override in overrides)


def _swept_part(job: list[str], overrides: list[Override]) -> str:
    return " ".join(text for text in job if _sweeps(overrides, text.partition("=")[0]))


def _composed(job: list[str], search: list[str]) -> Config:
    try:
        config = compose("train", [*search, *job])
    except ConfigCompositionException as error:
        # Hydra's own message suggests adding the key with +, which would only hide a misspelling.
        for text in job:
            key = text.partition("=")[0]
            if str(error).startswith(f"Could not override '{key}'"):
                raise _unknown_key(key, [*search, *job]) from None
        raise
    return _resolved(config)


def _unknown_key(key: str, job: list[str]) -> InputError:
    from genomix.training._config import unknown_key

    groups = [path.name for path in packaged_folder("conf").iterdir() if path.is_dir()]
    choices = [text for text in job if text.partition("=")[0] in (*groups, "hydra.searchpath")]
    config = compose("train", choices)
    if key.startswith("model.") and OmegaConf.is_missing(config.model, "_target_"):
        return InputError(
            f"unknown config key {key}", remedy=f"Pass an argument to your class as +{key}=VALUE"
        )
    return unknown_key(key, [*groups, *_keys(OmegaConf.to_container(config))])


def _keys(config: Any, prefix: str = "") -> Iterator[str]:
    for name, value in config.items():
        yield from _keys(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [prefix + name]


def _resolved(config: DictConfig) -> Config:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if isinstance(values.get("model"), dict):
        values["model"].pop(
            "recipe", None
        )  # It has filled in other groups' keys, and is no part of the model.
    return values


def _resumed(config: Config, overrides: list[Override]) -> Config:
    """`resume=true output_dir=DIR` is enough by itself: the rest then comes from the run's config.yaml."""
    if config.get("resume") is not True or config.get("output_dir") is None:
        return config
    from genomix.training._config import is_incidental

    keys = [override.key_or_group for override in overrides]
    if not all(map(is_incidental, keys)):
        return config
    saved = user_path(str(config["output_dir"])) / "config.yaml"
    if not saved.is_file():
        raise InputError("holds no run to resume", saved.parent)
    try:
        before = safe_load(saved.read_text(encoding="utf-8"))
        # Merged over today's defaults for keys that were added since; a model's keys depend on its preset.
        merged = {
            name: {**value, **before[name]} if isinstance(value, dict) else before.get(name, value)
            for name, value in config.items()
        }
        merged["model"] = before["model"]
    except (YAMLError, KeyError, TypeError, AttributeError, UnicodeError):
        raise InputError("not the config of a genomix run", saved) from None
    for key in keys:
        group, _, name = key.rpartition(".")
        (merged[group] if group else merged)[name] = (config[group] if group else config)[name]
    return merged
