import math

import pytest
from google.protobuf import text_format
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rayps.protos.errors import InputError
from rayps.protos.job_pb2 import JobProto
from rayps.protos.parsing.files import MAX_BYTES
from rayps.protos.reading import check_required, job_text, read_job, set_field

JOB = """\
# Every piece of syntax that the text format has.
name : "caf\\303\\251 " 'né \\"x\\" # \\x41'
train_steps:0x10; gpu: [0, 1] gpu: 010,
debug: t
updater < type: 2 momentum: 9e-1f clip_high: inf learning_rate: { base_lr: -.5 } >
neuralnet {
  layer [{ name: "data" include: kTrain store_conf { shape: [3, 32] } }, { name: "data" exclude: [] }]
  layer { name: "fc.1" param { name: "w" } }
  layer { name: "7" }
}
seed: 18446744073709551615
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="job.conf"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_job(tmp_path / name)

    return read


@pytest.fixture
def job():
    return text_format.Parse(JOB, JobProto())


@pytest.mark.parametrize("text", [JOB, "\ufeff" + JOB, JOB.replace("\n", "\r\n")])
def test_text_reads_as_protobuf_reads_it(read, job, text):
    assert read(text) == job


@pytest.mark.parametrize("name", ["job.pb", "job"])
def test_binary(read, job, name):
    assert read(job.SerializeToString(), name) == job


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(), st.floats(width=32, allow_nan=False), st.integers(0, 2**64 - 1))
@example("".join(map(chr, range(33))) + "1", 0.5, 0)
def test_job_text_reads_back(tmp_path_factory, name, rate, seed):
    job = JobProto(name=name, seed=seed, updater={"momentum": rate}, trainer={"hogwild_param": {}})
    path = tmp_path_factory.getbasetemp() / "again.conf"
    path.write_bytes(job_text(job).encode())
    assert read_job(path) == job


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\ntrain_step: 1", 'line 3: JobProto has no field "train_step"; did you mean train_steps'),
        ("updater {\n Momentum: 1 }", 'line 2: updater has no field "Momentum"; did you mean momentum'),
        ('neuralnet { layer { name: "a" }\n layer { type: kRelu } }', r"line 2: neuralnet.layer\[1\].type .* kReLU"),
        ("neuralnet {\n layer { type: kReLU } }", r"line 2: neuralnet.layer\[0\] needs name"),
        ("mode: 77", "line 1: mode .* the choices are downpour"),
        ("train_steps: 1.5", "train_steps .* whole number"),
        ("train_steps: 2147483648", "train_steps .* to 2147483647"),
        ("seed: -1", "seed .* from 0"),
        ("updater { momentum: 1e39 }", "updater.momentum .* fits 32 bits"),
        ("updater { momentum: nan }", "updater.momentum"),
        ("debug: yes", "true or false"),
        ('train_steps: "3"', "without quotes"),
        ("name: mine", "name is a string"),
        ('name: "\\xff"', "name has a bad escape"),
        ("name { }", "name takes a plain value"),
        ("updater: 1", "updater is a message"),
        ("debug: true\ndebug: false", "line 2: debug is given twice"),
        ("updater { }\nupdater { }", "line 2: updater is given twice"),
        ("\nupdater {\n momentum: 1\n", "line 2: updater is never closed"),
        ("debug: true }", "line 1: expected a field's name, found '}'"),
        ("train_steps = 3", 'expected ":" or "{" after train_steps'),
        ("train_steps:", "expected a value for train_steps, found the end"),
        ("gpu: [1 2]", 'expected ","'),
        ('name: "open\n"', "line 1: .* not closed"),
        ("updater {" * 100_000, "nested more than 32 deep"),
        (b"\n# caf\xe9", "line 2: .* UTF-8"),
        (b"\xef\xbb\xbf\n#\xe9", "line 2: .* UTF-8"),
        ("debug: true".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_wrong_text_names_the_place(read, text, message):
    with pytest.raises(InputError, match=f"job.conf.*{message}"):
        read(text)


def nested_job(depth):
    job = JobProto()
    layer = job.neuralnet.layer.add(name="a")
    for _ in range(depth):
        layer = layer.prefetch_conf.sublayers.add(name="a")
    return job


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x10\x01", "JobProto has a field numbered 2"),
        (b"\x08\x01", "JobProto has a field numbered 1"),
        (b"\x3a\x03\xa8\x06\x01", "updater has a field numbered 101"),
        (b"\x3a\x02\x08\x63", "updater.type is 99"),
        (b"\x0a\x01a\x0a\x01b", "name is given twice"),
        (b"\x0a\x01\xff", "name is not UTF-8"),
        (b"\x1a\x02\x0a\x00", r"neuralnet.layer\[0\].name is missing"),
        (b"\x0a\x09cut", "cut short"),
        (nested_job(20).SerializeToString(), "nested more than 32 deep"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_wrong_binary_names_the_place(read, data, message):
    with pytest.raises(InputError, match=f"job.pb.*{message}"):
        read(data, "job.pb")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.booleans(), st.integers(0, 400), st.integers(0, 5), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, binary, at, cut, patch):
    data = text_format.Parse(JOB, JobProto()).SerializeToString() if binary else JOB.encode()
    at %= len(data)
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data[:at] + patch + data[at + cut :])
    try:
        assert read_job(path).IsInitialized()
    except InputError as error:
        assert str(path) in str(error)


def test_unreadable_files(read, tmp_path):
    with pytest.raises(InputError, match="over 16 MiB"):
        read(b" " * (MAX_BYTES + 1))
    with pytest.raises(InputError, match="absent: No such file"):
        read_job(tmp_path / "absent")
    with pytest.raises(InputError, match="directory"):
        read_job(tmp_path)


@pytest.mark.parametrize(
    ("assignment", "expression", "expected"),
    [
        ("train_steps=7", "train_steps", 7),
        (" debug = false ", "debug", False),
        ("mode=geo", "mode", 2),
        ("name=a=b, {c}\\é", "name", "a=b, {c}\\é"),
        ('name=" a\\n"', "name", " a\n"),
        ("name=", "name", ""),
        ("updater.clip_low=-inf", "updater.clip_low", -math.inf),
        ("trainer.pull_dense_param.threshold=4", "trainer.pull_dense_param.threshold", 4),
        ("gpu=4, 5", "gpu", [4, 5]),
        ("gpu=[4]", "gpu", [4]),
        ("gpu=", "gpu", []),
        ("gpu.1=6", "gpu", [0, 6, 8]),
        ("gpu[3]=6", "gpu", [0, 1, 8, 6]),
        ("input.train=a b,c", "input.train", ["a b", "c"]),
        ('input.train="a,b","c"', "input.train", ["a,b", "c"]),
        ("neuralnet.layer.1.include=kTest,kVal", "neuralnet.layer[1].include", [4, 2]),
        ("neuralnet.layer[-1].user_type=x", "neuralnet.layer[3].user_type", "x"),
        ("neuralnet.layer[fc.1].param.w.lr_scale=2", "neuralnet.layer[2].param[0].lr_scale", 2),
        ('neuralnet.layer["7"].user_type=x', "neuralnet.layer[3].user_type", "x"),
        ("neuralnet.layer.4.name=new", "neuralnet.layer[4].name", "new"),
        ("updater={ type: kSGD }", "updater.momentum", 0),
        ('sparse_table={ name: "a" }, { name: "b" }', "sparse_table[1].name", "b"),
    ],
)
def test_set_field(job, assignment, expression, expected):
    set_field(job, assignment)
    assert eval(f"job.{expression}") == expected


def test_setting_one_element_leaves_the_others(job):
    expected = text_format.Parse(JOB, JobProto())
    expected.neuralnet.layer[0].Clear()
    expected.neuralnet.layer[0].name = "x"
    set_field(job, 'neuralnet.layer.0={ name: "x" }')
    assert job == expected


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train_steps", "field.path=value"),
        ("updater..type=kSGD", "field.path=value"),
        ("updater.momentun=1", "did you mean momentum"),
        ("updater.type=sgd", "did you mean kSGD"),
        ("train_steps=many", "whole number"),
        ("train_steps=", "whole number"),
        ("train_steps.x=1", "plain values"),
        ("gpu=1,x", 'cannot be "x"'),
        ("gpu.first=1", "by its index"),
        ("gpu.0.x=1", "plain values"),
        ("updater=sgd", "is a message"),
        ("updater={ type: kSGD", "expected"),
        ("updater={}, {}", "one value"),
        ("neuralnet.layer.9.name=x", "has 4 elements"),
        ("neuralnet.layer.fc1.name=x", "did you mean fc.1"),
        ("neuralnet.layer.data.name=x", r"several .* \[0, 1\]"),
        ("neuralnet.layer.0={}", "needs name"),
        ("neuralnet.layer.0" + ".prefetch_conf.sublayers.0" * 999 + ".name=x", "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_assignment_changes_nothing(job, assignment, message):
    with pytest.raises(InputError, match=f"--set .*{message}"):
        set_field(job, assignment)
    assert job == text_format.Parse(JOB, JobProto())


def test_required_fields_may_be_set_one_at_a_time(job):
    set_field(job, "cluster.nworker_groups=2")
    set_field(job, "updater.learning_rate.step_conf.gamma=0.5")
    with pytest.raises(InputError, match=r"--set updater\.learning_rate\.step_conf\.change_freq="):
        check_required(job)
    set_field(job, "updater.learning_rate.step_conf.change_freq=5")
    check_required(job)
    assert JobProto.FromString(job.SerializeToString()) == job
