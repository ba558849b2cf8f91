"""Reads a source of series, long, wide or `.tsf`, as a table with a row for each step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from keras_datamodule.kind import Job
from keras_datamodule.kinds.timeseries import wide
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.readers import tsf
from keras_datamodule.readers.files.access import is_file
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.tables import ColumnType, Table, table_from
from keras_datamodule.readers.types.ids import id_types


def read_long(
    job: Job,
    roles: SeriesRoles,
    types: Mapping[str, ColumnType],
    more: Sequence[str] = (),
    others: bool = True,
) -> tuple[Table, SeriesRoles]:
    """Reads the columns that have a role, and `more`. Returns the table and the roles.

    Without targets, the other columns are read too, as candidates, unless `others` is false.
    A `.tsf` file's header supplies the roles that weren't given.
    """
    if not job.reads_by_hook and are_tsf(job.sources):
        header = tsf.read_header(job.sources[0].files[0], job.reading)
        roles = replace(
            roles,
            series=roles.series or header.keys,
            time=roles.time or (tsf.TIME,) * bool(header.start),
            targets=roles.targets or (tsf.VALUE,) * (tsf.VALUE not in roles.named),
        )
        chunks = (
            chunk
            for source in job.sources
            for path in source.files
            for chunk in tsf.read_tsf(path, job.reading, source.index)
        )
        return table_from(chunks, job.reading, columns=[*roles.named, *more], types=types), roles
    own: dict[str, Any] = {} if job.reads_by_hook else id_types(roles.series, job.sources)
    if len(roles.time) > 1 or "%" in (job.reading.options.time_format or ""):
        # Times are kept as text. As numbers, the clock 18.30 and the month 2020.10 lose their 0.
        own |= {name: "string" for name in roles.time if name not in roles.dynamic}
    table = job.read_table(
        columns=[*roles.named, *more], others=others and not roles.targets, types=own | {**types}
    )
    return table, roles


def read_wide(
    job: Job, roles: SeriesRoles, types: Mapping[str, ColumnType]
) -> tuple[Table, SeriesRoles]:
    """Reads a row for each series. `roles` has only `series` and `static`."""
    table, roles = read_long(job, roles, {n: types[n] for n in roles.named if n in types})
    return wide.unpivot(table, roles, job)


def are_tsf(sources: Sequence[Source]) -> bool:
    """Whether the sources are files of the Monash archive."""
    return all(s.files and is_file(s.files[0]) and tsf.is_tsf(s.files[0]) for s in sources)
