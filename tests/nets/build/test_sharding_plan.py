"""A net whose features are divided among workers gives the numbers of one net."""

import itertools
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from rayps.nets.graph import Net, Partition
from rayps.protos import net_pb2 as pb
from rayps.protos.errors import InputError

from ..cases import CASES, HEAD, SHAPES
from ..kit import SCHEMA, bound, dense, describe, layer, lookups_for, random_batch, records
from ..twin import assert_close

CHANGES_ROWS = "slice and concate, axis 0"


def assert_same_as_one_net(proto, cuts):
    whole, count = bound(Net(proto, SCHEMA, shapes=SHAPES)), len(cuts) - 1
    batch = random_batch(whole, cuts[-1], ragged=True)
    lookups = lookups_for(whole, batch)
    expected = whole.run(batch, lookups, pb.PASS_TRAIN)
    wires = [[queue.SimpleQueue() for _ in range(count)] for _ in range(count)]

    def work(rank):
        def exchange(arrays):
            for wire, array in zip(wires[rank], arrays, strict=True):
                wire.put(array)
            return [wires[other][rank].get(timeout=60) for other in range(count)]

        net = bound(Net(proto, SCHEMA, shapes=SHAPES, partition=Partition(rank, count, exchange)))
        rows = batch.slice(cuts[rank], cuts[rank + 1])
        own = lookups_for(net, rows)
        return net, own, net.run(rows, own, pb.PASS_TRAIN, divisor=cuts[-1], first_row=cuts[rank])

    with ThreadPoolExecutor(count) as threads:
        nets, tables, outcomes = zip(*threads.map(work, range(count)), strict=True)
    assert_close(sum(net.grads for net in nets), whole.grads, "grads")
    assert_close(sum(outcome.loss for outcome in outcomes), expected.loss, "loss")
    for name, lookup in lookups.items():
        assert_close(sum(own[name].grads for own in tables), lookup.grads, name)
    return nets


def by_features(case):
    proto = pb.NetProto(partition_dim=1)
    proto.MergeFrom(CASES[case])
    return proto


@pytest.mark.parametrize("case", [case for case in CASES if case != CHANGES_ROWS])
def test_every_layer(case):
    assert_same_as_one_net(by_features(case), cuts=(0, 5, 5, 8))


@pytest.mark.parametrize("dims", list(itertools.product((0, 1), repeat=4)))
def test_every_mix_of_rows_and_features(dims):
    conv, pool, fc, drop = (f"partition_dim: {dim} " for dim in dims)
    proto = describe(
        records(2, 6, 6),
        layer("conv", "kConvolution", "data", conv + "convolution_conf { num_filters: 5 }", 2),
        layer("pool", "kPooling", "conv", pool + "pooling_conf { kernel: 2 }"),
        dense("fc", "pool", 7, fields=fc),
        layer("relu", "kReLU", "fc", drop),
        layer("it", "kDropout", "relu", drop),
        HEAD,
    )
    nets = assert_same_as_one_net(proto, cuts=(0, 4, 6))
    assert [net.output("fc").shape for net in nets] == ([(6, 3), (6, 4)] if dims[2] else [(4, 7), (2, 7)])


def test_a_layer_that_changes_the_rows_is_refused():
    with pytest.raises(InputError, match=r"layer 'cut'.*changes the number of rows"):
        Net(by_features(CHANGES_ROWS), None, partition=Partition(0, 2, list))
