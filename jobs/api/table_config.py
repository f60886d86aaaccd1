"""From the keywords of a Cluster's methods to the description of a table."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...protos.errors import InputError
from ...protos.param_pb2 import ParamGenProto, kConstant, kUniform
from ...protos.table_pb2 import SparseTableProto
from ...protos.updater_pb2 import UpdaterProto
from ...tables.optim.config import updater_for
from ..options import parse_options

_USUAL_INIT = ParamGenProto(type=kUniform, low=-0.01, high=0.01)


def describe_sparse(name: str, dim: int, updater: UpdaterProto, init: float | None, seed: int) -> SparseTableProto:
    """Describe a sparse table whose rows start as the constant `init`, or else at random."""
    with table_settings(name):
        initialiser = _USUAL_INIT if init is None else ParamGenProto(type=kConstant, value=init)
        return SparseTableProto(name=name, dim=dim, updater=updater, init=initialiser, seed=seed)


def describe_updater(name: str, optimizer: str, lr: float | None, rule: dict[str, float]) -> UpdaterProto:
    """Describe the update rule of the table `name`. `rule` may set any numeric field of an `UpdaterProto`."""
    fields = [
        field.name for field in UpdaterProto.DESCRIPTOR.fields if field.type in (field.TYPE_FLOAT, field.TYPE_INT32)
    ]
    if unknown := rule.keys() - fields:
        raise InputError(f"there is no setting {min(unknown)!r}; a rule takes {', '.join(fields)}")
    with table_settings(name):
        return updater_for(optimizer, parse_options({"lr": lr}).get("lr"), **rule)


@contextmanager
def table_settings(name: str) -> Iterator[None]:
    """Turn a protobuf's or a parser's complaint about a value into an InputError that names the table."""
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"table {name!r} has a wrong setting: {error}") from None
