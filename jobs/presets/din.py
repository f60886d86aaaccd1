"""The deep interest network (Zhou and others, 2018), which attends over a history given the candidate."""

from __future__ import annotations

from ...feeds.batch import Schema
from ...protos import net_pb2 as pb
from ...protos.errors import InputError
from .layers import DATA, NetWriter, age_bias, param
from .preset import NetOptions, Preset, Workload

_ATTENTION_UNITS = 32


class Din(Preset):
    """Pools each sequence by attention, given each column that shares its rows: its candidate.

    An MLP reads the pooled vectors, their products with the candidates, and the other columns. The dot product of each
    pooled vector with its candidate also goes straight into the logit, since an MLP is slow to learn one.
    """

    dim = 32
    has_first_order = False
    takes_paddle_tables = False

    def sparse_rate(self, work: Workload) -> float:
        # A history is pooled by weights that add up to 1, so its many keys need no shorter steps.
        return max(super().sparse_rate(work), 0.15) if work.stops_early else 0.05

    def net(self, schema: Schema, options: NetOptions) -> pb.NetProto:
        dim = options.dim
        pairs = _sequences_and_candidates(schema)
        candidates = dict.fromkeys(candidate for _, candidate in pairs)
        sequences = dict(schema.sequences)
        others = [slot for slot in schema.slots if slot not in candidates and slot not in sequences]
        numbers = sum(count for _, count in schema.numbers)

        writer = NetWriter()
        writer.add(DATA, pb.kSlotInput)
        items = {slot: writer.sequence(slot, dim) for slot in sequences}
        wanted = {
            slot: writer.embedding(f"{slot}.vector", dim=dim, slots=[slot], pooling="MEAN") for slot in candidates
        }
        vectors = [name for names in wanted.values() for name in names]
        products = []
        for sequence, candidate in pairs:
            name = f"{sequence}.{candidate}"
            interest = _attention(writer, f"{name}.attention", items[sequence] + wanted[candidate], dim)
            products += writer.add(f"{name}.product", pb.kMultiply, interest + wanted[candidate])
            vectors += interest
        for slot in sequences:
            if slot not in dict(pairs):
                vectors += writer.recency_pooling(slot, items[slot])

        features = vectors + products
        width = (len(features) + len(others)) * dim + numbers
        if others:
            features += writer.embedding("embedding", dim=dim, slots=others)
        if numbers:
            features.append(DATA)
        return writer.finish(writer.mlp(features, width, options.hidden, "deep", 1) + products, options)


def _attention(writer: NetWriter, name: str, sources: list[str], dim: int) -> list[str]:
    params = [
        age_bias(name),
        param(f"{name}.weight", (3 * dim) ** -0.5),
        param(f"{name}.bias"),
        param(f"{name}.score_weight", _ATTENTION_UNITS**-0.5),
    ]
    return writer.add(name, pb.kAttention, sources, attention_conf={"num_hidden": _ATTENTION_UNITS}, param=params)


def _sequences_and_candidates(schema: Schema) -> list[tuple[str, str]]:
    """Pair each sequence with each other column that shares its rows. Raises InputError if there is no such pair."""
    sequences = dict(schema.sequences)
    pairs = [
        (sequence, candidate)
        for sequence, rows in schema.shares
        for candidate, same in schema.shares
        if rows == same and sequence in sequences and candidate not in sequences
    ]
    if not pairs:
        history = next(iter(sequences), "history")
        raise InputError(
            "din needs a sequence, and a candidate column that shares its rows; "
            f"name them as in --sequence {history} --share item_id,{history}"
        )
    return pairs
