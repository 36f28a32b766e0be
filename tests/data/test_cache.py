import os
import subprocess
import sys

import pytest

from genomix import InputError
from genomix.data import Genome, _cache, _genome
from genomix.data._encoding import decode

# Stops with an entry not yet published, until it is told to go on, so that the tests need no luck in timing.
PAUSING_WRITER = """
import contextlib, sys
from genomix.data import Genome, Targets, _cache
fasta, track, pause_in = sys.argv[1:]
published = _cache.published

@contextlib.contextmanager
def pausing(path):
    with published(path) as partial:
        yield partial
        if path.parent.name == pause_in:
            print("writing", flush=True)
            input()

_cache.published = pausing
genome = Genome(fasta)
print(genome.fetch("chr2").sum(), Targets(track, genome, 400).fetch("chr1", 0, bins=1).item())
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GENOMIX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def paused_writer(inputs, kind):
    files = [inputs / "fasta/clean.fa", inputs / "bedgraph/clean.bedgraph"]
    command = [sys.executable, "-c", PAUSING_WRITER, *files, kind]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert writer.stdout.readline() == "writing\n"
    return writer


@pytest.mark.parametrize("kind", ["genomes", "targets"])
def test_two_processes_build_one_cache(genome, inputs, cache, kind):
    writers = [paused_writer(inputs, kind) for _ in range(2)]
    assert len(list((cache / kind).glob(".*.partial"))) == 2
    for writer in writers:
        assert writer.communicate("\n")[0] == f"{genome.fetch('chr2').sum()} 132.5\n"
    assert [entry.suffix for entry in (cache / kind).iterdir()] == [".v1"]


@pytest.mark.parametrize("kind", ["genomes", "targets"])
def test_killed_writer_leaves_nothing_that_looks_finished(genome, inputs, cache, kind):
    with paused_writer(inputs, kind) as writer:
        writer.kill()
    (partial,) = (cache / kind).iterdir()
    assert partial.match(".*.partial")
    os.utime(partial, (0, 0))
    assert paused_writer(inputs, kind).communicate("\n")[0] == f"{genome.fetch('chr2').sum()} 132.5\n"
    assert not partial.exists()


def test_refused_file_leaves_no_entry(inputs, cache):
    with pytest.raises(InputError):
        Genome(inputs / "fasta/duplicate.fa")
    assert not list((cache / "genomes").iterdir())


@pytest.mark.parametrize("hashed_bytes", [0, 1 << 20])
def test_entry_is_reused_until_the_source_changes(write, cache, monkeypatch, hashed_bytes):
    monkeypatch.setattr(_cache, "_HASHED_BYTES", hashed_bytes)
    path = write("changing.fa", ">a\nAAAA\n")
    os.utime(path, (1, 1))
    Genome(path)
    with monkeypatch.context() as patch:
        patch.setattr(_genome, "write_codes", lambda *_: pytest.fail("parsed again"))
        assert decode(Genome(path).fetch("a")) == "AAAA"
    assert decode(Genome(write("changing.fa", ">a\nCCCC\n")).fetch("a")) == "CCCC"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[1:], lambda data: data[:-1]])
def test_damaged_entry_is_rebuilt(write, cache, damage):
    path = write("small.fa", ">a\nACGT\n")
    Genome(path)
    (entry,) = (cache / "genomes").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert decode(Genome(path).fetch("a")) == "ACGT"


def test_unwritable_cache_falls_back_with_a_notice(write, cache, caplog):
    cache.write_text("a file in the folder's place stops even root")
    assert decode(Genome(write("small.fa", ">a\nACGT\n")).fetch("a")) == "ACGT"
    assert "GENOMIX_CACHE_DIR" in caplog.text


def test_too_little_disk_is_refused_before_writing(cache):
    with pytest.raises(InputError, match="GB are free"):
        _cache.cached("targets", "key", lambda _: pytest.fail("wrote"), needed_bytes=1 << 70)
