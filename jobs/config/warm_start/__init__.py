"""Making a job read its columns as the saved model that it starts from did, or refusing it.

`adopt_columns` runs before the net is built, and `align_net` after.
"""

from .columns import adopt_columns, has_other_slots
from .saved_models import SavedModel, saved_models
from .weights import adopt_label_scale, align_net

__all__ = ["SavedModel", "adopt_columns", "adopt_label_scale", "align_net", "has_other_slots", "saved_models"]
