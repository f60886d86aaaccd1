"""Binding Paddle's sparse tables to a net's embedding layers, and so to the tables that those read."""

from collections.abc import Sequence

from ....feeds.schema.columns import schema
from ....nets.graph import Net
from ....protos.counters import COUNTERS
from ....protos.errors import InputError
from ....protos.job_pb2 import JobProto
from ....protos.net_pb2 import LayerProto, SparseEmbeddingProto, kSparseEmbedding
from ....protos.trainer_pb2 import TableParameter
from ....tables.optim.config import updater_for
from ...compiler.paddle import program_of
from ...compiler.spec import model_of
from ...presets import TABLE
from .names import listed, unknown, value_names
from .rows import row_layout, sparse_tables


def embeddings(layers: Sequence[LayerProto]) -> list[LayerProto]:
    return [layer for layer in layers if layer.type == kSparseEmbedding]


def table_name(table: TableParameter, tables: Sequence[TableParameter]) -> str:
    """Make up a name for one of Paddle's tables, for which the job gives none."""
    return TABLE if len(tables) == 1 else f"{TABLE}_{table.table_id}"


def check_keys(table: TableParameter, slots: Sequence[str]) -> None:
    """Raise InputError if the table names a slot that the job does not read."""
    for key in table.sparse_key_name:
        if key not in slots:
            raise unknown(f"sparse_table {table.table_id}: sparse_key_name", key, "a slot that the job reads", slots)


def bind_sparse_tables(job: JobProto, notices: list[str]) -> None:
    """Fill in each table's `bound_to`, and give the job's tables their counters and the CTR rule."""
    if not (tables := sparse_tables(job.trainer)):
        return
    layers = embeddings(job.neuralnet.layer)
    slots = schema(job.input).slots
    if not layers:
        raise InputError("the trainer describes a sparse table, but the net has no kSparseEmbedding layer")
    for table in tables:
        check_keys(table, slots)
    fed = {} if job.model else _feed_layers(tables, layers)
    owners: dict[str, int] = {}
    for table in sorted(tables, key=_names_nothing):
        if job.model:
            names = [table_name(table, tables)]
        elif _names_nothing(table):
            read = (layer.sparse_embedding_conf.table for layer in layers)
            names = [name for name in read if name not in owners]
        else:
            names = [conf.table for conf in fed[table.table_id]]
        if not names:
            raise InputError(f"no table of the net is left for sparse_table {table.table_id}; set sparse_value_name")
        table.bound_to[:] = dict.fromkeys(names)
        for name in names:
            if owners.setdefault(name, table.table_id) != table.table_id:
                raise InputError(
                    f"sparse_table {owners[name]} and {table.table_id} both lead to the net's table {name!r}; "
                    "give their layers a sparse_embedding_conf.table each"
                )
    net = model_of(job).net()
    for table in tables:
        notices += [_apply_description(job, table, name, net) for name in table.bound_to]


def _names_nothing(table: TableParameter) -> bool:
    return not (table.sparse_key_name or table.sparse_value_name or table.sparse_grad_name)


def _feed_layers(tables: Sequence[TableParameter], layers: list[LayerProto]) -> dict[int, list[SparseEmbeddingProto]]:
    """Find, by table id, the layers of the job's own net that each table feeds.

    Layers of different tables that would share the default table are given one each, in place.
    """
    fed = {table.table_id: _layers_fed(table, layers) for table in tables if not _names_nothing(table)}
    unplaced = {table_id: [conf for conf in confs if not conf.HasField("table")] for table_id, confs in fed.items()}
    if sum(map(bool, unplaced.values())) > 1:
        for table in tables:
            for conf in unplaced.get(table.table_id, ()):
                conf.table = table_name(table, tables)
    return fed


def _layers_fed(table: TableParameter, layers: list[LayerProto]) -> list[SparseEmbeddingProto]:
    """Find the layers that one table feeds. A layer that names no slots gets the keys that pair with it, in place."""
    subject = f"sparse_table {table.table_id}"
    keys = table.sparse_key_name
    confs = [layer.sparse_embedding_conf for layer in layers]
    ours = [*(layer.name for layer in layers), *(conf.table for conf in confs)]
    values = value_names(table, "sparse", subject, ours)
    for name in values:
        if name not in ours:
            raise unknown(f"{subject}: sparse_value_name", name, "an embedding layer or a table of the net", ours)
    fed: dict[int, list[str]] = {}  # by the layer's index, the keys that pair with it
    for index in range(max(len(keys), len(values))):
        key, value = (names[index] if names else None for names in (keys, values))
        named = [at for at, layer in enumerate(layers) if layer.name == value]
        meant = named or [at for at, conf in enumerate(confs) if value in (None, conf.table)]
        readers = [at for at in meant if key is None or not confs[at].slots or key in confs[at].slots]
        if not readers:
            reads = listed(dict.fromkeys(slot for at in meant for slot in confs[at].slots))
            raise InputError(f"{subject}: sparse_key_name is {key!r}, but {value or 'the net'} reads only {reads}")
        for at in readers:
            fed.setdefault(at, []).extend([key] if key and named else [])
    for at, layer_keys in fed.items():
        if not confs[at].slots:
            confs[at].slots.extend(dict.fromkeys(layer_keys))
    return [confs[at] for at in fed]


def _apply_description(job: JobProto, table: TableParameter, name: str, net: Net) -> str:
    """Check the net's table against the description, carry its counters over, and say what came of it."""
    trainer = job.trainer
    subject = f"sparse_table {table.table_id}"
    shown = name in net.counted_tables
    if name not in net.tables:
        raise InputError(f"{subject} leads to table {name!r}, which no layer reads in training")
    rows = row_layout(table, trainer, cvm_if_unsaid=shown)
    if rows.cvm != shown:
        said = "shows the net its counters" if rows.cvm else "keeps counters from the net"
        raise InputError(
            f"{subject} {said}; set sparse_embedding_conf.cvm to {str(rows.cvm).lower()} where {name!r} is read"
        )
    weights = net.tables[name] - COUNTERS * shown
    if rows.weights not in (None, weights):
        raise InputError(
            f"{subject}: emb_dim and fea_dim give a row {rows.weights} weights, but the layers of table {name!r} "
            f"read {weights}; make them agree"
        )
    job_table = next(
        (job_table for job_table in job.sparse_table if job_table.name == name), None
    ) or job.sparse_table.add(name=name)
    if job_table.counters and trainer.no_cvm:
        raise InputError(f"no_cvm takes the counters from table {name!r}, which asks for them; keep one")
    if rows.counters:
        job_table.counters = True
        if not job_table.HasField("updater"):
            job_table.updater.CopyFrom(updater_for("ctr"))
    facts = [f"table {name!r}, with rows of {weights} weight{'s' if weights > 1 else ''}"]
    if job_table.counters:
        facts.append("show and click counters that the net sees" if shown else "show and click counters")
    program = program_of(job)
    if name in program.unread_tables:
        facts[-1] += "; not pulled, so it reads as zeros"
    elif name in program.frozen_tables:
        facts[-1] += "; not pushed, so it is frozen"
    return f"{subject}: {' and '.join(facts)}."
