"""The models of several labels: MMoE (Ma and others, 2018) and ESMM (another Ma and others, 2018)."""

from __future__ import annotations

from itertools import pairwise

from ...feeds.batch import Schema
from ...protos import net_pb2 as pb
from ...protos.errors import InputError
from .click import ClickNet
from .preset import NetOptions, Preset

_EXPERTS = 4


class _MultiTask(Preset):
    """The labels share the embeddings. Each has a tower, first-order weights, and its own weights in an FM term."""

    takes_several_labels = True
    takes_paddle_tables = False

    def net(self, schema: Schema, options: NetOptions) -> pb.NetProto:
        writer = ClickNet(schema, dim=options.dim, hidden=options.hidden, deep=True)
        prefixes = [f"{label.name}." for label in schema.labels] or [""]
        pairs = writer.embedding("pairs", dim=options.dim, pooling="PAIRS", join_slots=True) if writer.slots else []
        logits = []
        for number, (prefix, tower) in enumerate(zip(prefixes, self.towers(writer, prefixes, options), strict=True)):
            terms = tower + writer.linear(prefix, number)
            if pairs:
                terms += writer.dense(f"{prefix}fm", pairs, 1, std=1)
            logits += writer.logit(terms, options, f"{prefix}logit")
        writer.loss(logits, options, schema.labels)
        return writer.net

    def towers(self, writer: ClickNet, prefixes: list[str], options: NetOptions) -> list[list[str]]:
        """Add the hidden layers, and name each label's output. The names of its layers begin with its prefix."""
        raise NotImplementedError


class Mmoe(_MultiTask):
    """Experts have the first hidden width. Each label's gate mixes them for its tower, which has the other widths."""

    def towers(self, writer: ClickNet, prefixes: list[str], options: NetOptions) -> list[list[str]]:
        first, *others = options.hidden
        features = writer.features
        experts = [
            name for n in range(_EXPERTS) for name in writer.hidden(features, writer.width, [first], f"expert{n}_")
        ]
        outputs = []
        for prefix in prefixes:
            gate = writer.dense(f"{prefix}gate", features, _EXPERTS, std=writer.width**-0.5, bias=True)
            mixture = writer.add(f"{prefix}mixture", pb.kMixture, gate + experts)
            outputs.append(writer.mlp(mixture, first, others, f"{prefix}deep", 1, prefix))
        return outputs


class Esmm(_MultiTask):
    """Each label of two classes implies the one before, and its tower gives its chance where that one holds."""

    def net(self, schema: Schema, options: NetOptions) -> pb.NetProto:
        chain = [label.name for label in schema.labels if not label.regression]
        if len(chain) < 2:
            raise InputError(
                "esmm needs two labels or more, each of which implies the one before, as in --label click,buy"
            )
        net = super().net(schema, options)
        tasks = {task.label: task for task in net.layer[-1].taskloss_conf.task}
        for earlier, later in pairwise(chain):
            tasks[later].given = earlier
        return net

    def towers(self, writer: ClickNet, prefixes: list[str], options: NetOptions) -> list[list[str]]:
        return [writer.mlp(writer.features, writer.width, options.hidden, f"{each}deep", 1, each) for each in prefixes]
