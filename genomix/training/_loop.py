"""The training loop.

All that a step does follows from the seed and the step's number, so a checkpoint needs no generator or loader
state. The host waits for the device only to log, validate or save.
"""

import dataclasses
import logging
import math
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor

from genomix._errors import InputError
from genomix._progress import progress_bar
from genomix.models import Backbone, SequenceModel, save_model
from genomix.training._batches import load_batches, training_samples
from genomix.training._config import Config
from genomix.training._datasets import Datasets
from genomix.training._devices import add_up
from genomix.training._folder import RunFolder
from genomix.training._history import Log, Row
from genomix.training._metrics import Scores
from genomix.training._optimizers import learning_rate
from genomix.training._scoring import score
from genomix.training._step import GraphedStep, Step

logger = logging.getLogger(__name__)

_GPU_WORKERS = 4


@dataclasses.dataclass
class Progress:
    """How far a run has come. Its fields are part of the checkpoint format."""

    step: int = 0
    seconds: float = 0.0
    rows: list[Row] = dataclasses.field(default_factory=list)
    best_step: int = 0
    best_rank: tuple[float, float] = (-math.inf, -math.inf)
    best_weights: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    validations_since_best: int = 0


class Loop:
    def __init__(
        self,
        model: SequenceModel,
        datasets: Datasets,
        config: Config,
        fabric: Fabric,
        dtype: torch.dtype,
        folder: RunFolder,
    ) -> None:
        self.model, self.datasets, self.config = model, datasets, config
        self.fabric, self.dtype, self.folder = fabric, dtype, folder
        trainer = config.trainer
        # A graph would freeze whatever a user's own trunk decides or draws in Python.
        graphed = type(model.trunk) is Backbone if trainer.cuda_graph == "auto" else trainer.cuda_graph
        graphed &= fabric.device.type == "cuda" and fabric.world_size == 1
        graphed &= not trainer.activation_checkpointing
        self.take_step = (GraphedStep if graphed else Step)(model, config, fabric, dtype)
        self.samples_here = config.data.batch_size * trainer.accumulate_grad_batches
        self.steps_an_epoch = len(datasets.train) / (self.samples_here * fabric.world_size)
        epochs = trainer.max_epochs
        self.steps = trainer.max_steps if epochs is None else math.ceil(epochs * self.steps_an_epoch)
        self.progress = Progress()
        self._saved_step = 0

    def restore(self, checkpoint: dict[str, Any]) -> None:
        try:
            self.model.load_state_dict(checkpoint["weights"])
        except RuntimeError:
            raise InputError(
                "its weights do not fit the model", self.folder.checkpoint, remedy="Restore the model's code"
            ) from None
        self.take_step.optimizers.load_state_dict(checkpoint["optimizers"])
        if self.fabric.is_global_zero:  # The stored totals are those of all processes.
            self.take_step.totals.copy_(checkpoint["totals"])
        self.progress = Progress(**checkpoint["progress"])
        self._saved_step = self.progress.step

    def fit(self, log: Log | None) -> None:
        """Train to the end or to an early stop, and leave the best weights in the model."""
        progress, trainer, fabric = self.progress, self.config.trainer, self.fabric
        steps = range(progress.step, progress.step if self._out_of_patience() else self.steps)
        samples = training_samples(steps, self.samples_here, fabric.global_rank, fabric.world_size)
        workers = self.config.data.num_workers
        if workers is None:
            workers = _GPU_WORKERS if fabric.device.type == "cuda" else 0
        shown = trainer.enable_progress_bar and fabric.is_global_zero and len(steps) > 0
        started = time.monotonic() - progress.seconds
        self._set_training_mode()
        with (
            _noting_signals() as signals,
            closing(load_batches(self.datasets.train, samples, fabric.device, workers)) as batches,
            progress_bar("training", len(steps), shown) as advance,
        ):
            for batch in batches:
                rate = learning_rate(self.config.optimizer, progress.step, self.steps)
                self._seed_step()
                self.take_step.optimizers.set_rate(rate)
                self.take_step(batch)
                progress.step += 1
                advance(1)

                validates = progress.step % trainer.val_check_interval == 0 or progress.step == self.steps
                logs = validates or progress.step % trainer.log_every_n_steps == 0
                if logs:
                    row = {"step": progress.step, "epoch": progress.step / self.steps_an_epoch, "lr": rate}
                    row |= self._training_means()
                    if validates:
                        row |= self._validate(row["train_loss"])
                    progress.rows.append({**row, "seconds": time.monotonic() - started})
                    if log:
                        log.add(progress.rows[-1])
                # Processes must stop at the same step, and can agree on one only when they meet anyway.
                stops = bool(signals) if fabric.world_size == 1 else logs and self._anywhere(bool(signals))
                if validates or stops:
                    progress.seconds = time.monotonic() - started
                    self._save()
                if stops:
                    fabric.barrier()  # A launcher kills all processes once one has left, saved or not.
                    logger.info("stopped at step %d. %s", progress.step, self.how_to_resume())
                    raise KeyboardInterrupt if signal.SIGINT in signals else SystemExit(128 + signal.SIGTERM)
                if self._out_of_patience():
                    logger.info("stopping early: no better score in %d validations", trainer.patience)
                    break
        if progress.best_weights:
            self.model.load_state_dict(progress.best_weights)

    def score(self, split: str) -> tuple[Scores, float]:
        return score(
            self.model,
            self.datasets.held_out[split],
            self.config.data.batch_size,
            self.dtype,
            count_loss=self.config.loss,
            rank=self.fabric.global_rank,
            world_size=self.fabric.world_size,
        )

    def how_to_resume(self) -> str:
        return f"Continue with: genomix train resume=true output_dir={shlex.quote(str(self.folder.path))}"

    def _set_training_mode(self) -> None:
        self.model.train()
        if getattr(self.config.model, "freeze_trunk", False):
            self.model.trunk.eval()  # Or its norms' running statistics would still move.

    def _seed_step(self) -> None:
        entropy = [self.config.seed, self.progress.step, self.fabric.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.fabric.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _anywhere(self, here: bool) -> bool:
        return bool(add_up(torch.tensor([int(here)], device=self.fabric.device), self.fabric))

    def _out_of_patience(self) -> bool:
        patience = self.config.trainer.patience
        return patience is not None and self.progress.validations_since_best >= patience

    def _checked_totals(self) -> Tensor:
        """The sums since the last log row, over all processes. One non-finite step spoils them."""
        totals = add_up(self.take_step.totals.clone(), self.fabric).cpu()
        self._require_finite(bool(totals.isfinite().all()), "the loss or its gradient")
        return totals

    def _training_means(self) -> Row:
        loss, bins, norms, steps = self._checked_totals().tolist()
        self.take_step.totals.zero_()
        return {"train_loss": loss / max(bins, 1), "gradient_norm": norms / steps}

    def _require_finite(self, finite: bool, what: str) -> None:
        if not finite:
            kept = f"{self.folder.checkpoint} keeps step {self._saved_step}. " if self._saved_step else ""
            raise InputError(
                f"{what} was not finite by step {self.progress.step}",
                remedy=f"{kept}Try a lower optimizer.lr, or scale or clip the targets",
            )

    def _validate(self, train_loss: float) -> Row:
        progress = self.progress
        if self.fabric.world_size > 1:  # Each process has its own running statistics; the first's are saved.
            for buffer in self.model.buffers():
                if buffer.is_floating_point():
                    torch.distributed.broadcast(buffer, 0)
        summary = f"step {progress.step}/{self.steps}: training loss {train_loss:.4f}"
        if "valid" not in self.datasets.held_out:
            progress.best_step = progress.step
            logger.info(summary)
            return {}
        scores, loss = self.score("valid")
        self._set_training_mode()
        self._require_finite(math.isfinite(loss), "the validation loss")
        logger.info("%s, validation loss %.4f, score %.4f", summary, loss, scores.score)
        # The loss decides only where the score is undefined, as with constant targets.
        rank = (-math.inf if math.isnan(scores.score) else scores.score, -loss)
        progress.validations_since_best += 1
        if rank > progress.best_rank:
            progress.best_step, progress.best_rank, progress.validations_since_best = progress.step, rank, 0
            progress.best_weights = {k: v.to("cpu", copy=True) for k, v in self.model.state_dict().items()}
        return {"valid_loss": loss, "valid_score": scores.score}

    def _save(self) -> None:
        totals, weights = self._checked_totals(), self.model.state_dict()
        numbers = [value for value in weights.values() if value.is_floating_point()]
        finite = torch.nn.utils.get_total_norm(numbers, norm_type=1).isfinite()
        self._require_finite(not self._anywhere(not finite), "a weight")
        if self.fabric.is_global_zero:
            self.folder.save_checkpoint(
                {
                    **identity(self.config, self.datasets, self.fabric),
                    "weights": weights,
                    "optimizers": self.take_step.optimizers.state_dict(),
                    "totals": totals,
                    "progress": vars(self.progress),
                }
            )
            if self.progress.best_step == self.progress.step:
                save_model(self.model, self.folder.best_so_far)
        self._saved_step = self.progress.step


def identity(config: Config, datasets: Datasets, fabric: Fabric) -> dict[str, Any]:
    """What a resumed run must share with its checkpoint."""
    return {
        "config": config.plain(),
        "run": {
            "the number of processes": fabric.world_size,
            "the data's fingerprint": datasets.fingerprint,
        },
    }


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Collect SIGTERM and Ctrl-C, to act on between steps. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
