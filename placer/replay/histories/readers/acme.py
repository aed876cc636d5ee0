"""The job tables of Acme (Seren and Kalos) and of Helios, which share their layout."""

from collections import Counter

from placer.files.csv_rows import Columns
from placer.files.text import PathLike
from placer.limits import MAX_GPUS
from placer.replay.histories.history import Submission
from placer.replay.histories.readers import cells
from placer.replay.histories.readers.listing import Listing, unusable

_TIMES = ("submit_time", "start_time", "end_time")
COLUMNS: Columns = dict.fromkeys(("job_id", "gpu_num", *_TIMES), ())
SUMMARY_COLUMNS: Columns = dict.fromkeys(("job_num", "gpu_job_num"), ())


def read_acme(data: bytes, path: PathLike) -> Listing:
    table = cells.job_table(data, path, COLUMNS, {"vc": ()})
    listing = Listing("an Acme or Helios table")
    listing.note(table)
    submit, start, end = cells.moments(table, *_TIMES)
    gpus = table.whole_numbers("gpu_num", MAX_GPUS)
    ids = [job.removesuffix(".0") for job in cells.texts(table, "job_id")]  # as pandas may save it
    quotas = cells.texts(table, "vc")
    # Kalos's own duration column includes the wait in the queue.
    submits, durations, counts = submit.tolist(), (end - start).tolist(), gpus.tolist()
    listing.rows = [
        Submission(ids[at], submits[at], durations[at], counts[at], quota=quotas[at])
        for at in listing.keep(unusable(submit, start, end, gpus))
    ]
    return listing


def read_summary(data: bytes, path: PathLike) -> Listing:
    """Skip every row of Acme's cluster_summary.csv, which is easily taken for its job table."""
    rows = len(cells.job_table(data, path, SUMMARY_COLUMNS, {}).row_numbers)
    return Listing("Acme's summary", skipped=Counter({"summed up a whole cluster": rows}))
