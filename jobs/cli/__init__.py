"""The `rayps` command: its arguments, and how each kind of failure ends it."""

from __future__ import annotations

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from ...protos.credentials import redacted
from ...protos.errors import InputError, JobError
from ...protos.system import postpone_full_collections, require_linux
from .. import option_parsers, options
from . import convert_arguments
from .output import flush_output, print_result

_MODULES = {"import": "import_paddle"}  # of the commands whose name is a keyword
_JSON_HELP = "print the figures as the last line of standard output"
_FAILED = 1
_BAD_INPUT = 2
_SIGNALLED = 128


class _Parser(argparse.ArgumentParser):
    """Keeps credentials out of its errors, and fails if its help cannot be written."""

    def error(self, message: str) -> NoReturn:
        super().error(redacted(message))

    def print_help(self, file: Any = None) -> None:
        print_result(self.format_help().rstrip("\n"))  # argparse would ignore a failure to write it


def add_options(parser: argparse.ArgumentParser, only: Sequence[str] | None = None) -> None:
    for title, members in options.GROUPS.items():
        group = parser.add_argument_group(title) if only is None else parser
        for keyword, option in members.items():
            how: dict[str, Any] = {"metavar": option.metavar}
            if option.parse is option_parsers.switch:
                how = {"action": "store_const", "const": True}
            elif option.parse is option_parsers.data:
                how |= {"nargs": "+", "action": "extend"}
            elif option.parse in option_parsers.REPEATED:
                how |= {"action": "append"}
            if only is None or keyword in only:
                group.add_argument(options.flag_of(keyword), help=option.help, **how)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rayps", description="A parameter server on Ray.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, folder: bool = False, json: bool = False) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        if folder:
            subparser.add_argument(
                "folder", metavar="DIR", help="a run's folder, a checkpoint, an export or a published folder"
            )
        if json:
            subparser.add_argument("--json", action="store_true", help=_JSON_HELP)
        return subparser

    demo = command("demo", "train on a generated click log, and compare with the best possible AUC", json=True)
    demo.add_argument("--rows", type=int, default=400_000, metavar="N", help="rows to generate")
    add_options(demo, ("model", "mode", "trainers", "shards", "transport", "local", "address", "wait", "out"))
    for name, summary in (
        ("train", "train a model"),
        ("check", "print the resolved job, or what is wrong with it"),
        ("gradcheck", "check a job's gradients against differences of its loss"),
    ):
        subparser = command(name, summary, json=True)
        subparser.add_argument("job", nargs="?", metavar="JOB", help="a job file")
        add_options(subparser)
    reading = ("columns", "separator", "allow_pipe_command")
    add_options(command("eval", "measure a model on labelled data", folder=True, json=True), ("test", *reading))
    predict = command("predict", "print a score for each row", folder=True)
    predict.add_argument("paths", nargs="+", metavar="PATH", help="the rows, which need no label")
    predict.add_argument("--out", metavar="FILE", help="write there instead")
    predict.add_argument("--layer", metavar="NAME", help="print this layer's vector instead")
    predict.add_argument("--keep", default="", metavar="COL,COL", help="print these columns before each score")
    add_options(predict, reading)
    serve = command("serve", "answer requests for scores over HTTP, with the newest published version", folder=True)
    serve.add_argument("--port", type=int, default=8000, metavar="N", help="8000 by default")
    serve.add_argument("--host", default="127.0.0.1", metavar="ADDR", help="where to listen; by default only loopback")
    serve.add_argument("--num-replicas", type=int, metavar="N", help="processes that score; 1 by default")
    serve.add_argument(
        "--shards", type=int, metavar="N", help="divide the rows among so many, if no node holds them all"
    )
    serve.add_argument("--version", type=int, metavar="N", help="serve this published version, and follow no other")
    serve.add_argument("--model", metavar="MODULE:NAME", help="where to import your own PyTorch module from")
    add_options(serve, ("address",))
    command("inspect", "show the tables and the data position of a save", folder=True, json=True)
    export = command("export", "write a model's values alone, as Parquet", folder=True)
    export.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    export.add_argument("--prune", type=float, metavar="X", help="leave out rows with no weight further from zero")
    export.add_argument("--min-score", type=float, metavar="X", help="leave out rows with a lower show and click score")
    export.add_argument("--base", metavar="DIR", help="an earlier export: write only what has changed since")
    convert_arguments.add_arguments(
        command("convert", "turn MNIST or CIFAR-10 files into the kvfiles that SINGA jobs read")
    )
    imported = command("import", "turn PaddlePaddle's saved sparse table into a save that a job can start from")
    imported.add_argument("paths", nargs="+", metavar="PATH", help="the table's text files, or their folder")
    imported.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    imported.add_argument(
        "--table", metavar="NAME", help="by default embedding, or Paddle's names if there are several"
    )
    later = imported.add_argument_group("tables of Paddle 2.3 or later, whose files do not say")
    later.add_argument("--embedx-dim", type=int, default=8, metavar="N", help="the vector's width (default: 8)")
    later.add_argument("--rule", default="SparseAdaGradSGDRule", metavar="NAME", help="Paddle's rule for the vector")
    later.add_argument("--embed-rule", metavar="NAME", help="its rule for the first weight, if that is another")
    later.add_argument("--no-counters", action="store_true", help="leave shows and clicks out")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 1 for a failure, 2 for bad input, 128 plus a signal's number.

    While it runs, SIGTERM interrupts it as SIGINT does.
    """
    signalled = signal.SIGINT

    def interrupt(number: int, _: object) -> None:
        nonlocal signalled
        signalled = signal.Signals(number)
        raise KeyboardInterrupt

    handlers = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        args = _parser().parse_args(arguments)
        require_linux()
        if arguments is None:  # this is the command's own process, and not that of a caller
            postpone_full_collections()
        module = importlib.import_module(f".commands.{_MODULES.get(args.command, args.command)}", __package__)
        status = module.run(args) or 0
        flush_output()
        return status
    except (InputError, JobError) as error:
        print(f"rayps: {error}", file=sys.stderr)
        return _BAD_INPUT if isinstance(error, InputError) else _FAILED
    except KeyboardInterrupt as interruption:
        print(str(interruption) or "Stopped.", file=sys.stderr)
        return _SIGNALLED + signalled
    except BrokenPipeError:  # as in `rayps predict ... | head`
        return _SIGNALLED + signal.SIGPIPE
    except OSError as error:
        print(f"rayps: {redacted(str(error))}", file=sys.stderr)
        return _FAILED
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
