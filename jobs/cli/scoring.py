"""What `rayps predict` and `rayps eval` share."""

from argparse import Namespace

from ...tables.files.chain import read_chain
from ...tables.saved.inference import Snapshot
from ..api.model_version import Code, ModelVersion
from ..api.retrieval import open_version
from ..options import options_in
from ..saves import saved_in


def open_model(args: Namespace) -> ModelVersion:
    """Open the model, to read its data by any `--columns` and `--separator` in place of the saved ones."""
    options = options_in(Namespace(columns=args.columns, separator=args.separator))
    model = open_version(Snapshot(read_chain(saved_in(args.folder))), args.folder, Code(bool(args.allow_pipe_command)))
    spec = model.job.input
    spec.header[:] = options.get("columns", list(spec.header))
    spec.separator = options.get("separator", spec.separator)
    return model
