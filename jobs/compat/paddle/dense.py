"""Binding Paddle's dense tables to a net's params."""

from collections import defaultdict

from ....nets.graph import Net
from ....protos.errors import InputError
from ....protos.job_pb2 import JobProto
from ....protos.trainer_pb2 import TableParameter
from ...compiler.paddle import dense_tables, is_listed
from .names import is_paddles, listed, unknown, value_names


def bind_dense_tables(job: JobProto, net: Net, notices: list[str]) -> None:
    """Fill in each dense table's `bound_to` with the net's params that it holds, in place, or raise InputError.

    The pull-dense worker lists a table again, under the same id.
    """
    params = [param.name for param in net.params]
    entries: dict[int, list[TableParameter]] = defaultdict(list)
    for table in dense_tables(job.trainer):
        entries[table.table_id].append(table)
    owners: dict[str, int] = {}
    unnamed = []
    for table_id, tables in entries.items():
        subject = f"dense_table {table_id}"
        lists = [names for table in tables if (names := value_names(table, "dense", subject, params))]
        names = list(dict.fromkeys(name for names in lists for name in names))
        if not names or (job.model and all(n not in params and is_paddles(n, params, preset=True) for n in names)):
            unnamed.append(table_id)
            continue
        for name in names:
            if name not in params:
                raise unknown(f"{subject}: dense_value_name", name, "a param of the net", params)
            if owners.setdefault(name, table_id) != table_id:
                raise InputError(f"param {name!r} is in dense_table {owners[name]} and in {table_id}; keep one")
        if set(lists[0]) != set(lists[-1]):
            raise InputError(f"{subject} has other names in pull_dense_param than in downpour_param; make them agree")
    if unnamed:
        ids = listed(map(str, unnamed))
        if len({is_listed(job.trainer, "push_dense_table_id", table_id) for table_id in unnamed}) > 1:
            raise InputError(
                f"only some of the dense tables {ids} are pushed, and their names do not say which of the net's "
                f"params they hold; give each a dense_value_name from {', '.join(params)}"
            )
        notices.append(f"dense_table {ids}: stands for all {'other ' if owners else ''}dense weights of the net.")
        owners = dict.fromkeys(params, unnamed[0]) | owners
    for table_id, tables in entries.items():
        held = [name for name in params if owners.get(name) == table_id]
        for table in tables:
            table.bound_to[:] = held if table is tables[0] else []
        if held and not is_listed(job.trainer, "push_dense_table_id", table_id):
            notices.append(f"dense_table {table_id}: not pushed, so training leaves {listed(held)} unchanged.")
