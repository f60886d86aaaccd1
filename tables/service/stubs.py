"""Every call that a shard takes. `shard.py` and `shards.py` say what each does."""

from ..history.service import HistoryService
from ..storage.store import RowStore
from .remote import Stub, blocking, remote
from .shard import Shard
from .shards import DenseShard, SparseShard


class ShardStub(Stub):
    serve = remote(Shard.serve)
    version = remote(Shard.version)
    seal = remote(Shard.seal)
    assign = remote(Shard.assign)
    retire = remote(Shard.retire)
    fill_backup = remote(Shard.fill_backup)
    listing = remote(Shard.listing)
    adopt_listing = remote(Shard.adopt_listing)
    begin_anew = remote(Shard.begin_anew)
    create = remote(Shard.create)
    describe = remote(Shard.describe)
    in_transaction = remote(Shard.in_transaction)
    publish = remote(Shard.publish)
    discard = remote(Shard.discard)
    abort = remote(Shard.abort)
    in_history = remote(Shard.in_history)


class SparseShardStub(ShardStub):
    push_pull = remote(SparseShard.push_pull)
    push_pull_sync = remote(SparseShard.push_pull_sync)
    geo_sync = remote(SparseShard.geo_sync)
    pull_changed = remote(SparseShard.pull_changed)
    warm_up = remote(SparseShard.warm_up)
    stats = remote(SparseShard.stats)
    count = remote(SparseShard.count)
    keys = remote(SparseShard.keys)
    occupancy = remote(SparseShard.occupancy)
    evict = remote(SparseShard.evict)
    sees = remote(SparseShard.sees)
    verify_files = remote(SparseShard.verify_files)
    save_store = remote(SparseShard.save_store)
    load_store = remote(SparseShard.load_store)
    send_rows = remote(SparseShard.send_rows)
    drop_foreign_rows = remote(SparseShard.drop_foreign_rows)
    records = remote(SparseShard.records)
    add_counters = remote(SparseShard.add_counters)
    in_store = remote(SparseShard.in_store)


class DenseShardStub(ShardStub):
    push_pull = remote(DenseShard.push_pull)
    push_pull_sync = remote(DenseShard.push_pull_sync)
    discarded_steps = remote(DenseShard.discarded_steps)
    all_to_all = remote(DenseShard.all_to_all)
    warm_up = remote(DenseShard.warm_up)
    state = remote(DenseShard.state)
    restore = remote(DenseShard.restore)
    start_catalog = remote(DenseShard.start_catalog)
    read_catalog = remote(DenseShard.read_catalog)
    add_to_catalog = remote(DenseShard.add_to_catalog)


class RowStoreStub(Stub):
    """One store of one table on a shard, through `in_store`. It stands in for the store, so its calls wait."""

    count = blocking(RowStore.count)
    clocks = blocking(RowStore.clocks)
    keys_of = blocking(RowStore.keys_of)
    missing = blocking(RowStore.missing)
    last_save = blocking(RowStore.last_save)
    begin_save = blocking(RowStore.begin_save)
    read_for_save = blocking(RowStore.read_for_save)
    end_save = blocking(RowStore.end_save)
    served_segment = blocking(RowStore.served_segment)
    copy_changes = blocking(RowStore.copy_changes)
    take_changes = blocking(RowStore.take_changes)
    clear_changes = blocking(RowStore.clear_changes)
    reset_for_load = blocking(RowStore.reset_for_load)
    restore = blocking(RowStore.restore)
    remove = blocking(RowStore.remove)


class HistoryStub(Stub):
    """A shard's OWL-QN history, through `in_history`."""

    warm_up = remote(HistoryService.warm_up)
    register = remote(HistoryService.register)
    read = remote(HistoryService.read)
    deposit = remote(HistoryService.deposit)
    start = remote(HistoryService.start)
    measure = remote(HistoryService.measure)
    move = remote(HistoryService.move)
    publish = remote(HistoryService.publish)
