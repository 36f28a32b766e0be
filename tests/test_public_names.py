"""Calls that work in one release work in the next.

A new public name needs a line here. A new method, or a new argument with a default, need not have one.
"""

import functools
import importlib
import inspect
import re

import pytest

import genomix

PACKAGES = ("", "nn.", "models.", "data.", "training.", "inference.", "cli.")
# Under `genomix`. An argument that ends in = has a default.
PROMISED = """
__version__
InputError(cause, path=, line=, remedy=)
load_model(path_or_name, *, trust=)

nn.BackendError
nn.Conv1d(in_channels, out_channels, kernel_size, stride=, padding=, dilation=, groups=, bias=,
    padding_mode=, device=, dtype=, *, activation=, backend=)
nn.DenseBlock(in_channels, num_layers, growth_rate, kernel_size=, *, dilation=, backend=)
nn.DepthwiseSeparableBlock(channels, expanded_channels, kernel_size, *, backend=)
nn.DilatedResidualTower(channels, seq_len, kernel_size, max_dilation_power, *, norm=, residual=, backend=)
nn.FallbackWarning
nn.GemvFold(in_features, out_features, bias=, *, reduction=, scale=, backend=)
nn.describe_backend(model, device, dtype)
nn.use_backend(model, backend)

models.Backbone(*, bin_size, widths=, stem_kernel=, stem_norm=, block_kernel=, block_expansion=,
    tower_layers=, attention_layers=, attention_width=, attention_heads=, head_width=, features=, dropout=)
models.Metadata(*, window, bin_size, crop=, tracks, task=, reverse_complement=, splits=)
models.Metadata.bins
models.Metadata.pooled
models.SequenceModel(metadata, architecture=)
models.SequenceModel.embed(self, x)
models.SequenceModel.forward(self, x, tracks=)
models.SequenceModel.reach
models.SequenceModel.read_out(self, embedding, tracks=)
models.load_model(path_or_name, *, trust=)
models.save_model(model, path)

data.EvaluationWindows(targets, regions, *, window, crop, blacklist=, centred=)
data.Genome(path)
data.Genome.fetch(self, chrom, start=, end=)
data.Genome.find(self, name)
data.Genome.resolve(self, name, *, path=, line=)
data.LabelledSequences(labels, rows=, *, window=, seed=, reverse_complement=)
data.Labels(path, genome, *, columns=, task=)
data.Labels.split(self, *, valid_fraction=, test_fraction=)
data.Region(chrom, start, end, name=, strand=)
data.Splits(*, train, valid, test)
data.Splits.describe(self)
data.Targets(source, genome, bin_size, *, tracks=, per_base_gb=)
data.Targets.fetch(self, chrom, start, *, bins)
data.Targets.measured(self, chrom)
data.Targets.per_base
data.Track(identifier, *, description=, kind=, sum_stat=, scale=, clip=, clip_soft=, partner=, strand=)
data.TrainingWindows(targets, regions, *, window, crop, seed=, max_shift=, reverse_complement=,
    blacklist=, held_out=)
data.make_splits(genome, *, chroms=, regions=, train=, valid=, test=)
data.one_hot(sequence)
data.read_regions(path, genome, *, skip_unknown=)

training.Run(*, output_dir, valid, test)
training.Scores(*, tracks)
training.Scores.score
training.Scores.table(self)
training.evaluate(model, fasta, targets, *, chroms=, regions=, split=, blacklist=, tracks=, precision=,
    batch_size=, progress=)
training.train(config)

inference.Explanation(*, region, target, span, tracks, total, sequence, effects, prediction)
inference.Explanation.attributions
inference.Explanation.figure(self)
inference.Prediction(*, region, start, values)
inference.TrackSum(model, *, tracks=, bins=)
inference.embed(model, fasta, regions=, *, tile_size=, precision=, batch_size=, progress=)
inference.explain(model, fasta, regions, *, tracks=, target=, method=, precision=, batch_size=, progress=)
inference.predict(model, fasta, regions=, *, tracks=, tile_size=, precision=, batch_size=, progress=)
inference.score_variants(model, fasta, vcf, *, tracks=, genes=, skip_mismatches=, precision=, batch_size=,
    progress=)

cli.main(argv=)
"""
ARGUMENTS = dict(re.findall(r"^([\w.]+)(?:\(([^)]*)\))?", PROMISED, re.MULTILINE))


def exported():
    modules = {package: importlib.import_module(f"genomix.{package}".rstrip(".")) for package in PACKAGES}
    return {package + name for package, module in modules.items() for name in module.__all__}


def test_the_exported_names_are_the_promised_ones():
    assert exported() == {name for name in ARGUMENTS if name.removesuffix(name.split(".")[-1]) in PACKAGES}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_promised_calls_still_bind(name):
    found = functools.reduce(getattr, name.split("."), genomix)
    if not ARGUMENTS[name]:
        return
    actual = inspect.signature(found)
    actual = actual.replace(parameters=[p for p in actual.parameters.values() if p.name[0] != "_"])
    in_order = re.findall(r"\w+", ARGUMENTS[name].partition("*")[0])
    by_position = actual.bind_partial(*in_order).arguments
    assert list(by_position) == in_order
    for given in (r"\w+", r"\w+\b(?!=)"):  # Every argument, then only the required ones.
        actual.bind(**dict.fromkeys(re.findall(given, ARGUMENTS[name])))
