"""Reads case names."""

OPERATIONS = {
    "topk_select",
    "capacity_gate",
    "permute",
    "combine",
    "global_scatter",
    "global_gather",
    "global_round_trip",
    "train",
    "loss_scaler",
}
DEFAULT_OPERATIONS = {
    "topk": "topk_select",
    "gates": "capacity_gate",
    "scatter": "permute",
    "loss": "train",
    "batch": "train",
}
SIZES = {"tokens", "experts", "k", "hidden", "most_rows", "size"}
SIZES |= {"steps", "batch", "outputs", "classes", "width", "accumulation"}
DESIGNS = {"input", "load", "ignored", "overflows", "position", "uneven", "spare_row", "idle_rank"}


def axes_of(name):
    return dict(setting.split("=") for setting in name.split("/")[2].split(","))


def operation_of(name):
    return axes_of(name).get("op", DEFAULT_OPERATIONS[name.split("/")[0]])


def features(name):
    """The axes for which a small implementation would decline the case."""
    return set(axes_of(name)) - SIZES - DESIGNS - {"op", "lr"}
