import json
import pickle

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, text_format

from rayps.protos import job_pb2, net_pb2, param_pb2, records_pb2, updater_pb2
from rayps.protos.errors import InputError
from rayps.protos.job_pb2 import JobProto
from rayps.protos.reading import job_text, read_job

Field = descriptor_pb2.FieldDescriptorProto


@pytest.fixture
def singa(shared):
    return shared / "compat" / "singa"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "job").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_job(tmp_path / "job")

    return read


def our_facts():
    """What the schema declares, in the terms of schema.json."""
    files = [module.DESCRIPTOR for module in (job_pb2, net_pb2, param_pb2, records_pb2, updater_pb2)]
    for file in (descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb) for file in files):
        enums = [(enum.name, enum) for enum in file.enum_type]
        for message in file.message_type:
            enums += [(f"{message.name}.{enum.name}", enum) for enum in message.enum_type]
            yield {"kind": "message", "message": message.name}
            for span in message.extension_range:
                yield {"kind": "extension_range", "message": message.name, "first": span.start, "last": span.end - 1}
            for field in message.field:
                yield {
                    "kind": "field",
                    "message": message.name,
                    "field": field.name,
                    "number": field.number,
                    "type": Field.Type.Name(field.type).removeprefix("TYPE_").lower(),
                    "type_name": field.type_name.removeprefix(".rayps.") or None,
                    "label": Field.Label.Name(field.label).removeprefix("LABEL_").lower(),
                    "default": field.default_value if field.HasField("default_value") else None,
                    "packed": field.options.packed,
                }
        for name, enum in enums:
            for value in enum.value:
                yield {"kind": "enum_value", "enum": name, "name": value.name, "value": value.number}


def comparable(fact):
    fact = {key: value for key, value in fact.items() if key != "file"}
    if fact.get("default") is not None:
        fact["default"] = str(np.float32(fact["default"]) if fact["type"] == "float" else fact["default"])
        fact["default"] = fact["default"].lower() if fact["type"] == "bool" else fact["default"]
    return json.dumps(fact, sort_keys=True)


def test_the_schema_holds_every_fact_of_singas(singa):
    theirs = {comparable(fact) for fact in json.loads((singa / "schema.json").read_text())}
    assert len(theirs) > 300
    assert theirs - {comparable(fact) for fact in our_facts()} == set()


@pytest.mark.parametrize("name", ["mnist/conv", "cifar10/job"])
def test_binary_files_round_trip_and_equal_their_text(singa, name):
    binary = singa / f"{name}.pb"
    assert read_job(binary).SerializeToString() == binary.read_bytes()
    assert read_job(singa / f"{name}.conf").SerializeToString() == binary.read_bytes()


def test_every_shipped_file_is_read(singa, read):
    paths = list(singa.glob("*/*.conf"))
    assert len(paths) == 13
    for path in paths:
        job = read_job(path)
        assert read(job_text(job)) == job
        if path.parent.name != "aug2015":
            assert job == text_format.Parse(path.read_text(), JobProto())


def test_the_august_files_describe_the_december_net(singa):
    old, new = read_job(singa / "aug2015/conv.conf"), read_job(singa / "mnist/conv.conf")
    assert old == read_job(singa / "aug2015/conv_multiplier.conf")
    assert (old.updater, old.train_one_batch) == (new.updater, new.train_one_batch)

    def params(job):
        return [(p.name, p.init.type, p.init.value, p.lr_scale) for layer in job.neuralnet.layer for p in layer.param]

    assert params(old) == params(new)


def layer(text):
    return f'neuralnet {{ layer {{ name: "a" {text} }} }}'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("valid_freq: 1 valid_steps: 2 valid_after: 3", "validate_freq: 1 validate_steps: 2 validate_after: 3"),
        ("updater { }", "updater { type: kSGD learning_rate { type: kFixed base_lr: 0 } }"),
        (
            "updater { type: kAdaGrad lr_change: kInverseT base_lr: 1 inverset_conf { final_lr: 2 } }",
            "updater { type: kAdaGrad learning_rate { type: kInverseT base_lr: 1 inverset_conf { final_lr: 2 } } }",
        ),
        ('cluster { workspace: "w" server_update: true bandwidth: 9 }', 'cluster { workspace: "w" }'),
        (layer("param { }"), layer("param { init { type: kGaussian } }")),
        (layer("param { init { type: kUniform } }"), layer("param { init { type: kUniform } }")),
        (
            layer("param { type: 0 init_method: kGaussainSqrtFanIn std: 2 weight_decay_multiplier: 3 }"),
            layer("param { type: kParam init { type: kGaussianSqrtFanIn std: 2 } wd_scale: 3 }"),
        ),
        (layer("type: kTanh tanh_conf { inner_scale: 2 } exclude: kValidation"), layer("type: kSTanh exclude: kVal")),
        (layer("pooling_conf { pool: AVE kernel: 3 }"), layer("pooling_conf { pool: AVG kernel: 3 stride: 1 }")),
        (layer("pooling_conf { stride: 3 }"), layer("pooling_conf { stride: 3 }")),
        (layer("lrn_conf { local_size: 3 norm_region: WITHIN_CHANNEL }"), layer("lrn_conf { local_size: 3 }")),
        (layer("convolution_conf { bias_term: true }"), layer("convolution_conf { }")),
        (layer("rbmvis_conf { num_output: 4 }"), layer("rbm_conf { hdim: 4 }")),
        (layer("rbmhid_conf { hid_dim: 4 bias_term: false }"), layer("rbm_conf { hdim: 4 bias_term: false }")),
    ],
)
def test_the_august_spelling(read, old, new):
    expected = text_format.Parse(f"train_one_batch {{ alg: kCD cd_conf {{ cd_k: 2 }} }} {new}", JobProto())
    assert read(f"alg: kCD cd_conf {{ pcd_k: 2 }} {old}") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alg: kBP\n" + layer("param {\n init_method: kPretrained }"), 'line 3: .* cannot be "kPretrained"'),
        ("alg: kBP\n" + layer("convolution_conf { bias_term: false }"), "line 2: convolution_conf.bias_term"),
        ("alg: kBP\n" + layer("exclude: 1"), "give it by name"),
        ("alg: kBP train_one_batch { alg: kCD }", "train_one_batch is given twice"),
        (layer("store_conf { batchsize: [32, 16] }"), "store_conf.batchsize has several values"),
        (layer("store_conf { batchsize: 32 batchsize: 16 }"), "store_conf.batchsize has several values"),
        (b"\x1a\x0c\x0a\x0a\x0a\x01a\xa2\x06\x04\x40\x20\x40\x10", "store_conf.batchsize has several values"),
        (layer("\n[singa.my_conf] { size: 1 }"), r"line 2: .*\[singa.my_conf\] is an extension.*user_type"),
    ],
)
def test_what_cannot_be_carried_over_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_later_releases(read):
    job = read(layer("store_conf { batchsize: [32] }") + "cluster { nworker_groups: 2 }")
    assert job.neuralnet.layer[0].store_conf.batchsize == 32
    assert job.IsInitialized()


def test_a_job_survives_pickling_as_ray_sends_it():
    job = JobProto(seed=2**64 - 1, neuralnet={"layer": [{"name": "a", "type": net_pb2.kReLU}]})
    assert pickle.loads(pickle.dumps(job)) == job
