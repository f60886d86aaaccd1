"""A job's files or tables as numbered leases, the same whenever and wherever they are cut."""

from __future__ import annotations

import hashlib
import math
import os
import secrets
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property
from itertools import chain, cycle
from typing import Any, TypeVar

import pyarrow as pa

from ...feeds.batch import Batch
from ...feeds.detection.file_format import FileFormat
from ...feeds.detection.inspect import inspect_file
from ...feeds.partitions import partition_of
from ...feeds.references import Reference
from ...feeds.sources import SharedTable, TableStream, ends_of, is_piped
from ...feeds.splitting.arrow_blocks import shared_stream, shared_table
from ...feeds.splitting.cursors import Absent
from ...feeds.splitting.plan import Cut, Plan, SplitStream, WholeInput
from ...feeds.splitting.splits import Subset
from ...nets.metrics import Metrics
from ...protos.input_pb2 import InputProto
from ...tables.filesystem.files import file_size, is_address, is_in_a_store
from ...tables.filesystem.ranges import map_paths
from ...tables.filesystem.retries import call_storage
from ..coordinator.worker_group import WorkerGroup
from ..messages import Lease, TestReply
from ..model.retrieval import Catalog
from ..spec import JobSpec
from ..trainer.service import TrainerStub
from .catalogs import collect_catalog, test_call
from .dealers import Dealer, RangeDealer, StreamDealer
from .read_ahead import ReadAhead

R = TypeVar("R")

_END_BYTES = 4096
_INSPECTED_AT_ONCE = 256  # files, in one call to a trainer
_PATIENCE_S = 2.0  # so that a job can pause while a stream is read up to a saved position


class Dataset:
    """The training or the test data of a job, which it deals out as leases.

    Where a method takes a cut, None stands for one stream of all the input, which the streamer cuts for itself.
    """

    def __init__(
        self, spec: JobSpec, parts: Sequence[Any], name: str = "the training data", training: Dataset | None = None
    ) -> None:
        self._name = name
        self._warned: set[str] = set()  # of these columns
        self._training = training  # if this is other data: a retrieval model's test also ranks the items there
        self._spec = spec
        self.parts = parts
        self.formats: list[FileFormat] = []  # known once it has been cut
        self._paths = [part for part in parts if isinstance(part, str)]

    def digests(self) -> list[str]:
        """Return a short digest of each part, by which a resumed run knows those that it has trained."""
        partitions = [partition_of(part) if isinstance(part, str) else () for part in self.parts]
        pairs = zip(self._signs, partitions, strict=True)
        return [hashlib.sha256(repr(pair).encode()).hexdigest()[:12] for pair in pairs]

    def fingerprint(self) -> str:
        """Return a digest of the data, for a saved position. It leaves the folder out, so that the files may move."""
        return hashlib.sha256(
            repr((self._signs, self._spec.input.shuffle, self._spec.input.holdout, self._spec.model.seed)).encode()
        ).hexdigest()[:16]

    @cached_property
    def _signs(self) -> list[tuple[Any, ...]]:
        return map_paths(_signs_of, self.parts)

    def begin(self, workers: WorkerGroup) -> None:
        """Share the frames, and find out whether every trainer can read the files. If not, the streamer will."""
        self._workers = workers
        vars(self).pop("_catalog", None)  # earlier workers held it
        self.parts = [shared_if_frame(part, self._spec.input, workers.share) for part in self.parts]
        self._is_visible = not self._paths or self._trainers_can_read()

    def choose_cut(self, groups: int, *, in_order: bool = False, mixed: bool = True) -> Cut | None:
        """Choose how to cut the data for so many groups. See `Plan.choose_cut` for the options."""
        if any(isinstance(part, TableStream) and not part.shared for part in self.parts):
            return None
        if in_order and not self._plan.is_seekable:
            return None
        return self._plan.choose_cut(groups, in_order=in_order, mixed=mixed)

    def start_reader(self, cut: Cut | None) -> None:
        """Start the streamer now if training with this cut needs it, as the job's other actors have been."""
        if self._uses_streamer(cut, self._spec.cluster.group_size):
            self._workers.streamer.inspect([]).result()

    def dealer(self, cut: Cut | None, pass_number: int, subset: Subset, position: Mapping[str, Any]) -> Dealer:
        """Return the dealer of a pass of training, from a position in it."""
        seed = self._spec.model.seed * 1_000_003 + pass_number if self._spec.input.shuffle else None
        read_ahead = self._read_ahead(cut, self._spec.cluster.group_size, _PATIENCE_S)
        return self._dealer(cut, pass_number, seed, subset, position, read_ahead)

    def map(
        self,
        call: Callable[[Lease, TrainerStub], Future[tuple[R, Absent | None]]],
        cut: Cut | None,
        subset: Subset = Subset.ALL,
    ) -> Iterator[R]:
        """At a pause, give all the leases to the trainers in turn, and yield the replies in order.

        Each trainer gets the same leases every time.
        """
        dealer = self._dealer(cut, 0, None, subset, {}, self._read_ahead(cut, 1, math.inf))
        unanswered: deque[Lease] = deque()

        def leases() -> Iterator[Lease]:
            for rank in cycle(range(len(self._workers.trainers))):
                if (lease := dealer.take(rank)) is None:
                    return
                unanswered.append(lease)
                yield lease

        for reply, absent in self._workers.map(call, leases()):
            dealer.note(unanswered.popleft(), absent)
            yield reply

    def evaluate(self, warn: Callable[[str], None]) -> tuple[Metrics, int]:
        """Test on every row, and `warn` once of each column that seems misread. Also returns how many rows were bad."""
        total = self._evaluate(self.choose_cut(len(self._workers.trainers), mixed=False), Subset.ALL)
        warnings = total.unknown_keys.warnings(self._spec.input, self._name) | _weightless(
            self._spec, total.metrics, self._name
        )
        for column in [column for column in warnings if column not in self._warned]:
            self._warned.add(column)
            warn(warnings[column])
        return total.metrics, total.skipped_rows

    def validate(self, cut: Cut | None) -> Metrics:
        """Test on the rows that training with this cut holds out."""
        return self._evaluate(cut, Subset.HELD_OUT).metrics

    def _evaluate(self, cut: Cut | None, subset: Subset) -> TestReply:
        total = TestReply()
        for reply in self.map(test_call(self._catalog), cut, subset):
            total.merge(reply)
        return total

    @cached_property
    def _catalog(self) -> Catalog | None:
        return collect_catalog(self._workers, chain(self._items(), self._training._items() if self._training else ()))

    def _items(self) -> Iterator[Batch]:
        cut = self.choose_cut(len(self._workers.trainers), mixed=False)
        yield from self.map(lambda lease, trainer: trainer.list_items(lease), cut)

    def _trainers_can_read(self) -> bool:
        """Ask about every local file, and about one file of each object store."""
        samples = {path.split("/")[2] if is_in_a_store(path) else path: path for path in self._paths}
        sizes = {path: file_size(path) for path in samples.values()}
        if not all(self._workers.call_trainers(lambda trainer: trainer.sees(sizes))):
            return False
        if not is_piped(self._spec.pipe_command):
            return True
        return all(self._workers.call_trainers(lambda trainer: trainer.can_pipe(self._paths[0])))

    @cached_property
    def _plan(self) -> Plan:
        paths = self._paths
        if self._is_visible:
            step = min(math.ceil(len(paths) / len(self._workers.trainers)) or 1, _INSPECTED_AT_ONCE)
            runs = [paths[first : first + step] for first in range(0, len(paths), step)]
            formats = chain.from_iterable(self._workers.map(lambda run, trainer: trainer.inspect(run), runs))
        else:
            formats = chain(self._workers.streamer.inspect(paths).result())
        sources = [self._shared(part) if isinstance(part, TableStream) else part for part in self.parts]
        inspected = [(each, next(formats) if isinstance(each, str) else inspect_file(each)) for each in sources]
        self.formats = [file_format for _, file_format in inspected]
        return Plan(inspected, self._spec.input, self._spec.pipe_command)

    def _shared(self, stream: TableStream) -> SharedTable:
        """A stream that is not kept comes here only if the run that saved the position had kept it."""
        return stream.shared or shared_stream(stream, self._workers.share)

    def _uses_streamer(self, cut: Cut | None, group_size: int) -> bool:
        trainers = len(self._workers.trainers)
        # A trainer that read for all the others would hold them back.
        has_one_reader = cut is None or (trainers > 1 and (cut.streams == 1 or trainers == group_size))
        return has_one_reader or not self._is_visible

    def _read_ahead(self, cut: Cut | None, group_size: int, patience_s: float) -> ReadAhead:
        return ReadAhead(
            self._workers,
            group_size,
            is_visible=self._is_visible,
            is_remote=any(map(is_address, self._paths)),
            uses_streamer=self._uses_streamer(cut, group_size),
            patience_s=patience_s,
        )

    def _dealer(
        self,
        cut: Cut | None,
        pass_number: int,
        seed: int | None,
        subset: Subset,
        position: Mapping[str, Any],
        read_ahead: ReadAhead,
    ) -> Dealer:
        streams: Sequence[SplitStream]
        if cut is None:
            spec = self._spec
            streams = [WholeInput(self.parts, spec.input, spec.pipe_command, seed, subset, not self._is_visible)]
        elif cut.streams:
            streams = self._plan.streams(cut, seed, subset)
        else:
            return RangeDealer(self._plan.splits(cut, seed, subset), pass_number, position, read_ahead)
        key = secrets.token_hex(8)
        return StreamDealer(streams, pass_number, position, read_ahead, key=key, share=self._workers.share)


def shared_if_frame(part: Any, spec: InputProto, share: Callable[[Any], Reference[Any]]) -> Any:
    """Replace a frame by a reference to it, so that its rows do not pass through the coordinator."""
    return shared_table(part, spec, share) if isinstance(part, pa.Table) else part


def _weightless(spec: JobSpec, metrics: Metrics, name: str) -> dict[str, str]:
    column = spec.input.weight
    warning = f"Column {column!r} gives every row of {name} a weight of 0, so nothing is measured."
    return {column: warning} if metrics.has_no_weight else {}


def _signs_of(part: Any) -> tuple[Any, ...]:
    """What identifies a source. Another day's often has the same name or size, so its first and last rows count."""
    if isinstance(part, SharedTable):
        return part.shape, part.ends
    if not isinstance(part, str):
        return part.shape, ends_of(part) if isinstance(part, pa.Table) else []
    size = file_size(part)
    ends = [] if is_address(part) else call_storage(f"read {part}", lambda: _checksums_of_ends(part, size))
    return os.path.basename(part), size, ends


def _checksums_of_ends(path: str, size: int) -> list[int]:
    with open(path, "rb") as file:
        return [zlib.crc32(os.pread(file.fileno(), _END_BYTES, start)) for start in (0, max(size - _END_BYTES, 0))]
