"""Making a job read its columns as the saved model that it starts from did.

With `checkpoint_path` the columns must be the same: `adopt_columns` runs before the net is built, `align_net` after.
With `--warm-start` they may differ, and `earlier` has the steps.
"""

from . import earlier
from .columns import adopt_columns, has_other_slots
from .saved_models import SavedModel, saved_models
from .weights import adopt_label_scale, align_net, check_keys

__all__ = [
    "SavedModel",
    "adopt_columns",
    "adopt_label_scale",
    "align_net",
    "check_keys",
    "earlier",
    "has_other_slots",
    "saved_models",
]
