"""What the descriptions say about the data's columns: which slots are in use, and which is the label."""

from ....feeds.values.column_names import LABEL_NAMES
from ....protos.errors import InputError
from ....protos.job_pb2 import JobProto
from ....protos.net_pb2 import kSparseEmbedding
from .fields import label_name

_USUAL_LABEL = "click"  # Paddle's Python writes it, whatever the label is called
_SHOW = "show"


def choose_columns(job: JobProto, notices: list[str]) -> None:
    """Take the label and the slots in use from the descriptions, in place. Call it before describing columns."""
    spec = job.input
    tables = job.trainer.downpour_param.sparse_table
    if spec.column:
        return
    label = label_name(job) or _USUAL_LABEL
    if not spec.label and label != _USUAL_LABEL:
        spec.label = label
    slots = job.trainer.data_desc.multi_slot_desc.slots
    if not slots or any(slot.is_used for slot in slots):
        return
    # Paddle generates its descriptions so, and leaves it to the training script to switch slots on.
    named = {*spec.category, *(key for table in tables for key in table.sparse_key_name)}
    layers = [layer.sparse_embedding_conf for layer in job.neuralnet.layer if layer.type == kSparseEmbedding]
    named.update(slot for conf in layers for slot in conf.slots)
    for slot in slots:
        numbers = slot.is_dense and slot.type == "float"
        slot.is_used = numbers or slot.name in named if named else slot.name != _SHOW
        slot.is_used |= slot.name in ((spec.label,) if spec.label else LABEL_NAMES)
    which = "those that the job names" if named else "all of them, apart from any show count"
    notices.append(f"No slot of the data_desc has is_used, so rayps uses {which}.")


def check_label(job: JobProto, notices: list[str], *, chosen: bool) -> None:
    """Make the sparse tables count clicks from the job's one label, in place.

    Raises InputError if a table names another, unless the label was `chosen` by a flag, which overrules the file.
    """
    label = job.input.label
    for table in job.trainer.downpour_param.sparse_table:
        if label and table.label_var_name not in ("", label):
            subject = f"label_var_name of sparse_table {table.table_id} is {table.label_var_name!r}"
            if not chosen and table.label_var_name.casefold() not in (_USUAL_LABEL, label.casefold()):
                raise InputError(f"{subject}, but the job's label is {label!r}; clicks are counted from that alone")
            notices.append(f"{subject}; clicks are counted from the job's label, {label!r}.")
            table.label_var_name = label
