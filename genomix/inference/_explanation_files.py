"""What `genomix explain` writes: arrays as TF-MoDISco reads them, a table of the regions, and figures."""

import logging
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from genomix._storage import published
from genomix.inference._explain import Explainer
from genomix.inference._outputs import check_outputs, file_names, table_writer

_log = logging.getLogger(__name__)

_ARRAYS = {"sequences.npz": "sequence", "attributions.npz": "attributions", "effects.npz": "effects"}
_COLUMNS = ("chrom", "start", "end", "name", "offset", "target_start", "target_end", "total")


@contextmanager
def _npz_writer(path: Path, shape: tuple[int, ...]) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that appends one row to the float32 array `arr_0`, which is never held whole."""
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
        yield lambda row: member.write(row.astype("<f4").tobytes())


def write_explanations(
    explainer: Explainer, folder: Path, figures: int, inputs: Sequence[Path]
) -> list[Path]:
    """Write the arrays, the table, and figures for the first `figures` regions. They appear together."""
    regions = explainer.regions
    lengths = {region.end - region.start for region in regions}
    longest = max(lengths)
    if len(lengths) > 1:
        _log.info("regions differ in length, so the arrays centre them in %s bases of zeros", f"{longest:,}")
    if len(regions) > figures > 0:
        _log.info("drawing the first %d of %s regions; --figures changes that", figures, f"{len(regions):,}")
    places = [f"{region.chrom}_{region.start + 1}-{region.end}" for region in regions[:figures]]
    pictures = {place: folder / f"{stem}.png" for place, stem in file_names(places).items()}
    paths = [folder / name for name in (*_ARRAYS, "regions.tsv")]
    check_outputs([*paths, *pictures.values()], inputs)

    with ExitStack() as publishing, ExitStack() as writing:
        write_row = writing.enter_context(table_writer(folder / "regions.tsv", _COLUMNS))
        arrays = {}
        for name, attribute in _ARRAYS.items():
            partial = publishing.enter_context(published(folder / name))
            arrays[attribute] = writing.enter_context(_npz_writer(partial, (len(regions), 4, longest)))
        for number, explanation in enumerate(explainer):
            region, target = explanation.region, explanation.target
            spare = longest - (region.end - region.start)
            for attribute, write in arrays.items():
                write(np.pad(getattr(explanation, attribute), ((0, 0), (spare // 2, spare - spare // 2))))
            write_row([(*region[:4], spare // 2, target.start, target.end)], np.array([[explanation.total]]))
            if number < figures and (path := pictures[places[number]]) not in paths:
                partial = publishing.enter_context(published(path))
                explanation.figure().savefig(partial, format="png")
                paths.append(path)
    return paths
