"""Each test is a program of its own, since logging is configured once for a process."""

import subprocess
import sys

import pytest

IMPORT = "from rayps.jobs.report.diagnostics import logger"
LOG = "logger.debug('detail'); logger.info('50% done'); logger.warning('lost %s', 's3://me:secret@bucket/run')"
WARNING = "lost s3://bucket/run\n"
BOTH = f"50% done\n{WARNING}"


def output_of(*statements):
    program = "\n".join(["import contextlib, io, logging, sys", *statements])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


@pytest.mark.parametrize("configured_first", [True, False])
@pytest.mark.parametrize(
    ("configuration", "expected"),
    [
        ("logging.basicConfig(level=logging.DEBUG)", ("", BOTH)),
        ("logging.getLogger('rayps').setLevel(logging.WARNING)", ("", WARNING)),
        ("logging.getLogger('rayps').handlers = [logging.StreamHandler(sys.stdout)]", (BOTH, "")),
    ],
)
def test_a_program_may_silence_or_redirect_the_lines_and_never_sees_them_twice(
    configuration, expected, configured_first
):
    setup = (configuration, IMPORT) if configured_first else (IMPORT, configuration)
    assert output_of(*setup, LOG) == expected


def test_lines_go_to_the_standard_error_of_the_moment():
    assert output_of(IMPORT, f"with contextlib.redirect_stderr(sys.stdout): {LOG}", LOG) == (BOTH, BOTH)


@pytest.mark.parametrize("stream", ["None", "open('/dev/full', 'w')", "io.StringIO(); stream.close()"])
def test_lines_that_cannot_be_written_are_dropped(stream):
    assert output_of(IMPORT, f"stream = {stream}", f"with contextlib.redirect_stderr(stream): {LOG}")[0] == ""
