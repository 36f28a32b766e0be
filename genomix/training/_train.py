"""A training run from its config to its output folder."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import yaml
from lightning.fabric import Fabric

from genomix._errors import InputError
from genomix.models import save_model
from genomix.models._file import find_model, read_description
from genomix.models._model import BACKBONE
from genomix.models._precision import compute_dtype
from genomix.nn import BackendError, describe_backend, use_backend
from genomix.training._config import Config, File, PretrainedConfig, differences, parse_config
from genomix.training._devices import deterministic_algorithms, make_fabric
from genomix.training._folder import RunFolder, write_text
from genomix.training._history import Log, plot_curves, tensorboard_logger
from genomix.training._initial import prepare
from genomix.training._loop import Loop, identity
from genomix.training._metrics import Scores

logger = logging.getLogger(__name__)

_PRECISIONS = {"auto": None, "bf16-mixed": "bf16", "32-true": "fp32", 32: "fp32"}  # From Lightning's names.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """Where a finished run's files are, and its best model's scores on the splits that it has."""

    output_dir: Path
    valid: Scores | None
    test: Scores | None


def train(config: Mapping[str, Any]) -> Run:
    """Train as `config` says: a Hydra config composed from conf/, or a run's config.yaml as a dictionary.

    On SIGTERM it saves a checkpoint and raises SystemExit.
    """
    settings = parse_config(config)
    fabric = make_fabric(settings.trainer, may_skip_parameters=_trunk_class(settings) != BACKBONE)
    if settings.model.backend not in ("auto", "reference") and fabric.device.type != "cuda":
        raise InputError(f"model.backend={settings.model.backend} needs an NVIDIA GPU", remedy="Use auto")
    with _notices_from_one_process(fabric), deterministic_algorithms(settings.trainer.deterministic):
        try:
            return _train(settings, fabric)
        except BackendError as error:  # Layers refuse a forced backend only when they are called.
            raise InputError(str(error)) from None


def _trunk_class(config: Config) -> str:
    if isinstance(config.model, PretrainedConfig):
        _, architecture = read_description(find_model(config.model.pretrained))
    else:
        architecture = config.model.architecture
    return architecture.get("_target_", BACKBONE)


def _train(config: Config, fabric: Fabric) -> Run:
    # Whatever can be wrong with the inputs shows before other processes start and before a file is touched.
    folder = RunFolder(Path(config.output_dir)) if config.output_dir else None
    checkpoint = _checkpoint_to_resume(folder, config) if folder else None
    model, datasets = prepare(config)
    if folder and checkpoint:
        _require_same(checkpoint["run"], identity(config, datasets, fabric)["run"], folder)

    fabric.launch()
    if folder is None:
        path = RunFolder.create_under(Path("runs").absolute()).path if fabric.is_global_zero else None
        folder = RunFolder(Path(fabric.broadcast(str(path))))
        config = dataclasses.replace(config, output_dir=File(str(folder.path)))
    dtype = compute_dtype(_PRECISIONS[config.trainer.precision], fabric.device)
    with use_backend(model, config.model.backend), ExitStack() as stack:
        loop = Loop(model, datasets, config, fabric, dtype, folder)
        logger.info(describe_backend(model, fabric.device, dtype))
        if checkpoint:
            loop.restore(checkpoint)
        del checkpoint
        _announce(loop)
        fabric.barrier()  # Every process has looked at the folder before the first one changes it.
        loop.fit(_open_folder(loop, stack) if fabric.is_global_zero else None)

        splits = [split for split in datasets.held_out if split == "valid" or config.test]
        scores = {split: loop.score(split)[0] for split in splits}
        if fabric.is_global_zero:
            for split, result in scores.items():
                write_text(folder.tables[split], result.table())
            plot_curves(loop.progress.rows, folder)
            save_model(model, folder.model)
            folder.best_so_far.unlink(missing_ok=True)
        fabric.barrier()
    logger.info("the model of step %d is %s", loop.progress.best_step, folder.model)
    return Run(output_dir=folder.path, valid=scores.get("valid"), test=scores.get("test"))


def _checkpoint_to_resume(folder: RunFolder, config: Config) -> dict[str, Any] | None:
    folder.check_writable(config.resume, config.overwrite)
    if isinstance(config.model, PretrainedConfig):
        source = find_model(config.model.pretrained)
        if any(source.samefile(path) for path in folder.files()):
            raise InputError(
                "the run would replace its own pretrained model", source, remedy="Choose another output_dir"
            )
    checkpoint = folder.load_checkpoint() if config.resume else None
    if checkpoint:
        _require_same(checkpoint["config"], config.plain(), folder)
    return checkpoint


def _require_same(before: Mapping[str, Any], now: Mapping[str, Any], folder: RunFolder) -> None:
    if changes := list(differences(before, now)):
        raise InputError(
            f"cannot resume a different run: {'; '.join(changes[:4])}",
            folder.checkpoint,
            remedy="Restore that, or start a new run from this one's model with model=finetune",
        )


def _announce(loop: Loop) -> None:
    trained = sum(parameter.numel() for parameter in loop.take_step.optimizers.parameters)
    samples = loop.samples_here * loop.fabric.world_size
    logger.info(
        f"training {trained:,} parameters in {str(loop.dtype).removeprefix('torch.')} on "
        f"{loop.fabric.world_size} process(es): {loop.steps:,} steps of "
        f"{samples} samples ({loop.steps / loop.steps_an_epoch:.1f} epochs)"
    )
    if loop.progress.step:
        logger.info("resuming after step %d", loop.progress.step)
    elif loop.config.resume:
        logger.info("%s has no checkpoint; starting at step 0", loop.folder.path)
    if "valid" not in loop.datasets.held_out:
        logger.warning("there is no validation split, so the last step's model will be saved")


def _open_folder(loop: Loop, stack: ExitStack) -> Log:
    config, folder, progress = loop.config, loop.folder, loop.progress
    tensorboard = tensorboard_logger(folder, progress.step) if config.logger.name == "tensorboard" else None
    stack.enter_context(folder.claimed())
    # Again under the lock, as another run may have come and gone while the data was read.
    folder.check_writable(config.resume, config.overwrite)
    if config.overwrite:
        for path in folder.files():
            path.unlink()
    # Without the two switches, so that reusing the file never overwrites a run.
    saved = dataclasses.replace(config, resume=False, overwrite=False).plain()
    write_text(folder.config, yaml.safe_dump(saved, sort_keys=False, allow_unicode=True))
    return stack.enter_context(closing(Log(folder, progress.rows, tensorboard)))


@contextmanager
def _notices_from_one_process(fabric: Fabric) -> Iterator[None]:
    notices = logging.getLogger("genomix")
    level = notices.level
    notices.setLevel(level if fabric.is_global_zero else logging.ERROR)
    try:
        yield
    finally:
        notices.setLevel(level)
