"""Learning rates and averaging windows, as pure functions of how far a run has come."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

from ...protos import updater_pb2 as pb
from ...protos.errors import InputError


class Timestep(NamedTuple):
    """How far the sender of a gradient has come. SINGA's schedules count its steps, and Paddle's the job's samples."""

    step: int = 0
    samples: int = 0
    pass_number: int = 0


Schedule = Callable[[Timestep], float]

_LEAST_RAMP = 0.05

# A user's schedule, by `user_type`: given the settings, it returns the function.
USER_SCHEDULES: dict[str, Callable[[pb.LRGenProto], Schedule]] = {}


def schedule_of(conf: pb.LRGenProto) -> Schedule:
    """Return the learning rate as a function of a Timestep. Raises InputError if `conf` is not usable."""
    if not 0 <= conf.base_lr < math.inf:
        raise InputError(f"learning_rate.base_lr must be 0 or more, not {conf.base_lr}")
    schedule = _plain_schedule(conf)
    return _with_ramps(schedule, conf) if conf.warmup_samples or conf.cooldown_samples else schedule


def _with_ramps(schedule: Schedule, conf: pb.LRGenProto) -> Schedule:
    """Return a schedule that warms up and cools down in straight lines.

    It ends above zero, because a job's length may be only an estimate, and no rows should go unlearned.
    """
    warmup = conf.warmup_samples
    cooldown = conf.cooldown_samples
    total = conf.total_samples
    if warmup < 0 or not 0 <= cooldown <= total:
        raise InputError("learning_rate needs warmup_samples of 0 or more, and cooldown_samples up to total_samples")

    def ramped(at: Timestep) -> float:
        rising = at.samples / warmup if warmup else 1
        falling = (total - at.samples) / cooldown if cooldown else 1
        return schedule(at) * max(min(rising, falling, 1), _LEAST_RAMP)

    return ramped


def _plain_schedule(conf: pb.LRGenProto) -> Schedule:
    if conf.user_type:
        if conf.user_type not in USER_SCHEDULES:
            raise InputError(f"learning_rate.user_type {conf.user_type!r} is not registered")
        return USER_SCHEDULES[conf.user_type](conf)
    return _by_samples(conf) if conf.schedule else _by_steps(conf)


def _positive(value: float, field: str) -> float:
    if not value > 0:
        raise InputError(f"learning_rate.{field} must be above 0 for this schedule")
    return value


def _by_steps(conf: pb.LRGenProto) -> Schedule:
    """Return one of SINGA's schedules, which count steps."""
    base = conf.base_lr
    match conf.type:
        case pb.kStep:
            period = _positive(conf.step_conf.change_freq, "step_conf.change_freq")
            return lambda at: base * conf.step_conf.gamma ** (at.step // period)
        case pb.kFixedStep:
            steps = list(conf.fixedstep_conf.step)
            rates = list(conf.fixedstep_conf.step_lr)
            if not steps or len(steps) != len(rates) or steps != sorted(steps):
                raise InputError("learning_rate.fixedstep_conf needs rising steps, and one step_lr for each")
            return lambda at: rates[max(bisect.bisect_right(steps, at.step) - 1, 0)]
        case pb.kLinear:
            period = _positive(conf.linear_conf.change_freq, "linear_conf.change_freq")
            return lambda at: base + (conf.linear_conf.final_lr - base) * min(at.step / period, 1)
        case pb.kExponential:
            period = _positive(conf.exponential_conf.change_freq, "exponential_conf.change_freq")
            return lambda at: base * 0.5 ** (at.step / period)
        case pb.kInverse:
            gamma = _positive(conf.inverse_conf.gamma, "inverse_conf.gamma")
            return lambda at: base * (1 + gamma * at.step) ** -conf.inverse_conf.pow
        case pb.kInverseT:
            period = _positive(conf.inverset_conf.final_lr, "inverset_conf.final_lr")
            return lambda at: base / (1 + at.step / period)
    return lambda _: base


def _by_samples(conf: pb.LRGenProto) -> Schedule:
    """Return one of Paddle's schedules, which count samples or passes."""
    base = conf.base_lr
    a = conf.decay_a
    b = conf.decay_b
    if conf.type not in (pb.kFixed, pb.kUserChange):
        raise InputError("learning_rate has both a type and a schedule: keep one")
    if a < 0 or b < 0:
        raise InputError("learning_rate.decay_a and decay_b must be 0 or more")
    match conf.schedule:
        case "constant":
            return lambda _: base
        case "poly":
            return lambda at: base * (1 + a * at.samples) ** -b
        case "caffe_poly":
            _positive(a, "decay_a")
            return lambda at: base * (1 - at.samples / a) ** b if at.samples <= a else 0.0
        case "exp":
            _positive(b, "decay_b")
            return lambda at: base * a ** (at.samples / b)
        case "discexp":
            _positive(b, "decay_b")
            return lambda at: base * a ** (at.samples // b)
        case "linear":
            return lambda at: max(base - a * at.samples, b)
        case "manual" | "pass_manual":
            try:
                ends, factors = zip(*(map(float, pair.split(":")) for pair in conf.args.split(",")), strict=True)
            except ValueError:
                raise InputError(f'learning_rate.args must read like "1000:1.0,2000:0.5", not {conf.args!r}') from None
            counted = "samples" if conf.schedule == "manual" else "pass_number"

            def manual(at: Timestep) -> float:
                reached = getattr(at, counted)
                ahead = (factor for end, factor in zip(ends, factors, strict=True) if end >= reached)
                return float(base * next(ahead, factors[-1]))

            return manual
    raise InputError(
        f"learning_rate.schedule {conf.schedule!r} is unknown: "
        "use constant, poly, caffe_poly, exp, discexp, linear, manual or pass_manual"
    )


class AverageWindows:
    """Paddle's averaging: a window closes once it holds a set share of all updates, within set bounds."""

    def __init__(self, conf: pb.UpdaterProto) -> None:
        self._share = conf.average_window
        self._longest = max(conf.max_average_window, 1)
        self._shortest = min(max(conf.min_average_window, 1), self._longest)
        self._ends = [0, 0]

    def around(self, update: int) -> tuple[int, int]:
        """Return how many updates precede the window of `update` (from 1), and the previous window's length."""
        while self._ends[-1] < update:
            start = self._ends[-1]
            wanted = math.ceil(start * self._share / (1 - self._share)) if self._share < 1 else self._longest
            self._ends.append(start + min(max(wanted, self._shortest), self._longest))
        window = max(bisect.bisect_left(self._ends, update), 2)
        return self._ends[window - 1], self._ends[window - 1] - self._ends[window - 2]

    def end_of(self, update: int) -> int:
        """Return the last update of the window of `update`."""
        self.around(update)
        return self._ends[max(bisect.bisect_left(self._ends, update), 2)]
