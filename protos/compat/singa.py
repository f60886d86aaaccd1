"""Rewriting SINGA's spelling of August 2015 into that of December 2015, which is rayps's."""

from ..errors import InputError
from ..parsing.text import Entry

_SCHEDULE = ("fixedstep_conf", "step_conf", "linear_conf", "exponential_conf", "inverse_conf", "inverset_conf")

# The tables below are keyed by the new name of the enclosing field. The job itself is "".
_RENAMED = {
    "": {"valid_freq": "validate_freq", "valid_steps": "validate_steps", "valid_after": "validate_after"},
    "cd_conf": {"pcd_k": "cd_k"},
    "learning_rate": {"lr_change": "type"},
    "layer": {"rbmvis_conf": "rbm_conf", "rbmhid_conf": "rbm_conf"},
    "rbm_conf": {"num_output": "hdim", "hid_dim": "hdim"},
    "param": {"learning_rate_multiplier": "lr_scale", "weight_decay_multiplier": "wd_scale"},
    "init": {"init_method": "type"},
}
_NESTED = {
    "": ("train_one_batch", ("alg", "cd_conf")),
    "updater": ("learning_rate", ("lr_change", "base_lr", *_SCHEDULE)),
    "param": ("init", ("init_method", "value", "low", "high", "mean", "std")),
}
_OLD_DEFAULTS = {
    "updater": {"type": "kSGD"},
    "learning_rate": {"type": "kFixed", "base_lr": "0"},
    "init": {"type": "kGaussian"},
    "pooling_conf": {"stride": "1"},
}
# SINGA read none of these but `bandwidth`, a hint.
_INERT = {("layer", "tanh_conf"), ("lrn_conf", "norm_region"), ("cluster", "bandwidth")}
_ALWAYS_ON = {("convolution_conf", "bias_term"), ("cluster", "server_update")}
_RENUMBERED = {("layer", "type"), ("layer", "exclude")}
_RENAMED_VALUES = {"kGaussainSqrtFanIn": "kGaussianSqrtFanIn", "kValidation": "kVal", "kTanh": "kSTanh", "AVE": "AVG"}


def modernise(job: list[Entry]) -> list[Entry]:
    """Return a job's entries in today's spelling. An old file is known by its top-level `alg`, which was required."""
    for entry in job:
        if entry.name == "alg":
            return _rewrite("", job, entry.location)
    return job


def _rewrite(parent: str, entries: list[Entry], location: str) -> list[Entry]:
    """Nest, rename and fill in the old defaults of the entries of the field `parent`."""
    parent = "layer" if parent == "sublayers" else parent
    if parent in _NESTED:
        name, members = _NESTED[parent]
        moved = [entry for entry in entries if entry.name in members]
        entries = [entry for entry in entries if entry.name not in members]
        # Files from late August have the new `init` and `learning_rate` beside the old `alg`.
        if moved or all(entry.name != name for entry in entries):
            entries.append(Entry(name, moved, moved[0].location if moved else location))
    rewritten = [_rewrite_entry(parent, entry) for entry in entries if _matters(parent, entry)]
    given = {entry.name for entry in rewritten}
    defaults = _OLD_DEFAULTS.get(parent, {})
    return rewritten + [Entry(name, value, location) for name, value in defaults.items() if name not in given]


def _matters(parent: str, entry: Entry) -> bool:
    """Return whether to keep an entry. Raises InputError for a switch that is off but can only be on."""
    if (parent, entry.name) not in _ALWAYS_ON:
        return (parent, entry.name) not in _INERT
    if entry.value not in ("true", "True", "t", "1"):
        raise InputError(f"{entry.location}: {parent}.{entry.name} can only be true; remove it")
    return False


def _rewrite_entry(parent: str, entry: Entry) -> Entry:
    name = _RENAMED.get(parent, {}).get(entry.name, entry.name)
    value = entry.value
    if isinstance(value, list):
        return Entry(name, _rewrite(name, value, entry.location), entry.location)
    if (parent, name) in _RENUMBERED and value.isdigit():
        raise InputError(f"{entry.location}: {parent}.{name} was numbered differently in August 2015; give it by name")
    if name in ("type", "exclude", "pool"):
        value = _RENAMED_VALUES.get(value, value)
    return Entry(name, value, entry.location)
