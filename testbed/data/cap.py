"""The row cap: thin the common classes, and keep every row of the rare ones.

Rows are chosen by their hash, so the choice is the same however the files are cut or ordered.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.data.dataset import Ledger
from testbed.data.duplicates import DUPLICATE, expand_groups, find_group_starts, sort_rows
from testbed.data.table import Table


def thin(
    table: Table,
    cap: int,
    class_by_label: NDArray[np.int64],
    by_site: bool,
    ledger: Ledger,
    final: bool,
) -> None:
    """Each class keeps up to an equal share of the cap. What that leaves is drawn from all rows.

    The cap counts distinct rows. One that is chosen keeps its copies at other times and, if
    `by_site`, at other sites. Before the `final` call, every row that could still be chosen stays.
    """
    hashes, tags = table.hashes(), table.tags
    classes = class_by_label[tags["label"]]
    distinct_keys = [classes, tags["tested"]]
    copy_keys = [*distinct_keys, tags["label"], *([tags["time"]] if "time" in tags else [])]
    rows = sort_rows(hashes, [*copy_keys, tags["site"]])
    starts = find_group_starts(rows, [hashes, *copy_keys, *([tags["site"]] if by_site else [])])
    ledger.drop_rows(DUPLICATE, len(rows) - len(starts))
    tags["flow_count"][rows[starts]] = np.add.reduceat(tags["flow_count"][rows], starts)
    rows = rows[starts]

    starts = find_group_starts(rows, [hashes, *distinct_keys])
    labels = pd.Series(classes[rows[starts]])
    assured = (labels.groupby(labels).cumcount() < cap // labels.nunique()).to_numpy()
    if final:
        chosen = assured | (np.cumsum(~assured) <= cap - assured.sum())
    else:
        chosen = assured | (np.arange(len(starts)) < cap)
    chosen = expand_groups(chosen, starts, len(rows))
    ledger.drop_rows("beyond data.max_rows", np.count_nonzero(~chosen))
    table.keep(rows[chosen])
