import re

import pytest
from google.protobuf import text_format

from rayps.protos import paddle_later_pb2
from rayps.protos.compat.paddle import PaddleTrainer, detect_kind, read_data_desc, read_trainer_desc
from rayps.protos.compat.trainer_checks import check_trainer
from rayps.protos.errors import InputError
from rayps.protos.job_pb2 import JobProto
from rayps.protos.trainer_pb2 import DataFeedDesc, TrainerDesc

DATA = 'name: "MultiSlotDataFeed" batch_size: 8 multi_slot_desc { slots { name: "a" type: "uint64" } }'
TABLES = """
  sparse_table { table_id: 0 sparse_key_name: "a" sparse_value_name: "e" emb_dim: 9 fea_dim: 11 }
  dense_table { table_id: 1 dense_grad_name: "w@GRAD" }
  program_config {
    program_id: "1" pull_sparse_table_id: 0 push_sparse_table_id: 0 pull_dense_table_id: 1 push_dense_table_id: 1
  }
"""
TRAINER = f"""
class_name: "DistMultiTrainer" device_worker_name: "DownpourWorker" fetch_var_names: "loss" batch_per_print: 5
downpour_param {{ {TABLES} }} data_desc {{ {DATA} }}
"""


@pytest.fixture
def file(tmp_path):
    def file(content):
        (tmp_path / "desc").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "desc"

    return file


def binary(text, message):
    return text_format.Parse(text, message(), allow_unknown_field=True).SerializeToString()


@pytest.fixture(params=["text", "binary"])
def later_file(request, file):
    """Writes a later TrainerDesc. Protobuf merges two binary messages that are laid end to end."""

    def later_file(early, later):
        if request.param == "text":
            return file(f"{early} {later}")
        return file(binary(early, TrainerDesc) + binary(later, paddle_later_pb2.TrainerDesc))

    return later_file


def test_the_2019_form(file):
    for content in (TRAINER, binary(TRAINER, TrainerDesc)):
        assert read_trainer_desc(file(content)) == PaddleTrainer(text_format.Parse(TRAINER, TrainerDesc()))
    for content in (DATA, binary(DATA, DataFeedDesc)):
        assert read_data_desc(file(content)) == text_format.Parse(DATA, DataFeedDesc())


def test_later_fields_map_to_the_2019_ones(later_file):
    path = later_file(
        'device_worker_name: "DownpourLiteWorker"',
        """debug: false use_cvm: true scale_sparse_gradient_with_batch_size: false hogwild_param { skip_ops: "feed" }
        fetch_config { fetch_var_names: "mean" fetch_var_str_format: "loss" print_period: 7 }""",
    )
    desc = TrainerDesc(device_worker_name="DownpourWorker", fetch_var_names=["mean"], batch_per_print=7)
    desc.MergeFrom(TrainerDesc(use_cvm=True, scale_sparse_gradient_with_batch_size=False, fetch_labels=["loss"]))
    desc.hogwild_param.skip_ops.append("feed")
    assert read_trainer_desc(path) == PaddleTrainer(desc)


@pytest.mark.parametrize(("switch", "sparse", "dense"), [("push_sparse", [], [1]), ("push_dense", [0], [])])
def test_a_push_that_is_switched_off_freezes_its_tables(file, switch, sparse, dense):
    desc = read_trainer_desc(file(f"downpour_param {{ {TABLES} {switch}: false }}")).desc
    program = desc.downpour_param.program_config[0]
    assert (program.push_sparse_table_id, program.push_dense_table_id) == (sparse, dense)
    assert (program.pull_sparse_table_id, program.pull_dense_table_id) == ([0], [1])


def test_fields_that_are_off_or_only_inform_are_accepted(later_file):
    later = """mpi_rank: 3 thread_barrier: false scale_datanorm: -1 dump_slot: true dump_fields_path: ""
    copy_table_config { need_copy: false batch_num: 9 } worker_places: 0 trainers: [1, 2]"""
    assert read_trainer_desc(later_file("thread_num: 2", later)) == PaddleTrainer(TrainerDesc(thread_num=2))


@pytest.mark.parametrize(
    ("later", "name"),
    [
        ("use_ps_gpu: true", "use_ps_gpu"),
        ("scale_datanorm: 0.5", "scale_datanorm"),
        ('dump_fields: "x"', "dump_fields"),
        ("copy_table_config { need_copy: true }", "copy_table_config.need_copy"),
        ("downpour_param { sparse_table { is_local: true } }", "downpour_param.sparse_table[0].is_local"),
        ('data_desc { so_parser_name: "x.so" }', "data_desc.so_parser_name"),
    ],
)
def test_what_rayps_lacks_is_refused_by_name(later_file, later, name):
    with pytest.raises(InputError, match=re.escape(f"desc: {name} asks for")):
        read_trainer_desc(later_file("", later))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("section_param { queue_size: 1 }", "section_param asks for a pipeline"),
        (b"\xc2\x06\x02\x08\x01", "section_param asks for a pipeline"),
        ("copy_table_config { table_denpendency_map { key: 1 } need_copy: true }", "need_copy asks"),
        ("\nthread_nun: 1", "line 2: .* did you mean thread_num"),
        ("fetch_config {\n period: 1 }", "line 2: .* did you mean print_period"),
        (b"\xc8\x03\x01", "numbered 57"),
        ("batch_per_print: 1 fetch_config { }", "keep one form"),
        ("downpour_param { push_dense: false }", "needs a program_config"),
        (f"use_cvm: true downpour_param {{ {TABLES} }}", "emb_dim is 9"),
        ("use_cvm: false downpour_param { sparse_table { emb_dim: 11 fea_dim: 11 } }", "emb_dim is 11"),
    ],
)
def test_a_wrong_file(file, content, message):
    with pytest.raises(InputError, match=message):
        read_trainer_desc(file(content))


@pytest.mark.parametrize(
    "text",
    [
        'fleet_desc: "passwd: \\"hunter2\\""',
        'fleet_desc: "passwd: \\"hunter2\\"" oops: 1',
        'fleet_desc: "passwd: "hunter2""',
        'fleet_desc: "passwd: hunter2',
        'fleet_desc: "hunter2" fleet_desc: "hunter2"',
        'fleet_desc { passwd: "hunter2" }',
    ],
)
def test_fleet_desc_is_never_shown(file, text):
    try:
        shown = repr(read_trainer_desc(file(text)))
        assert "fleet_desc is not read" in shown
    except InputError as error:
        shown = str(error)
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"DownpourWorker"', '"HogwildWorker"', 'goes with device_worker_name "DownpourWorker"'),
        ('"DownpourWorker"', '"DownporWorker"', "did you mean DownpourWorker"),
        ('"DistMultiTrainer"', '"PSGPUTrainer"', 'class_name "PSGPUTrainer"'),
        ("batch_per_print: 5", "thread_num: -1", "thread_num is -1"),
        ("batch_per_print: 5", "batch_per_print: 0", "batch_per_print is 0"),
        ("batch_per_print: 5", "pull_dense_param { sleep_time_ms: -2 }", "pull_dense_param.sleep_time_ms is -2"),
        ("emb_dim: 9", "push_sparse_wait_times: [1, -2]", "push_sparse_wait_times is -2"),
        ("emb_dim: 9", "emb_dim: 8", "emb_dim is 8, but fea_dim 11"),
        ("emb_dim: 9", 'sparse_key_name: "b"', "2 sparse_key_name, 1 sparse_value_name"),
        ("emb_dim: 9", 'dense_value_name: "b"', "belongs in a dense_table"),
        ("dense_table {", "sparse_table { table_id: 0 } dense_table {", "table_id 0 2 times"),
        ("pull_sparse_table_id: 0", "pull_sparse_table_id: 1", r"pull_sparse_table_id is 1, .* \[0\]"),
        ("push_dense_table_id: 1", "push_dense_table_id: [1, 1]", "push_dense_table_id has 1 2 times"),
        ("program_config {", 'program_config { program_id: "2" } program_config {', "given 2 times"),
        ("batch_size: 8", "batch_size: 0", "data_desc.batch_size is 0"),
        ('"uint64"', '"string"', r'slots\[a\].type "string"'),
        ('"MultiSlotDataFeed"', '"PaddleBoxDataFeed"', "data_desc.name"),
        ("slots {", 'slots { name: "a" type: "float" } slots {', "slot 'a' 2 times"),
    ],
)
def test_check_trainer(old, new, message):
    with pytest.raises(InputError, match=f"^trainer\\..*{message}"):
        check_trainer(text_format.Parse(TRAINER.replace(old, new), TrainerDesc()))


@pytest.mark.parametrize(
    ("text", "message", "kind"),
    [
        ('name: "a" neuralnet { layer { name: "b" } }', JobProto, "job"),
        ("trainers: 2", JobProto, "job"),
        (TRAINER, TrainerDesc, "trainer"),
        ('class_name: "MultiTrainer" thread_num: 1', TrainerDesc, "trainer"),
        (DATA, DataFeedDesc, "data"),
        (DATA.replace("batch_size: 8", ""), DataFeedDesc, "data"),
    ],
)
def test_recognise(file, text, message, kind):
    assert detect_kind(file(text)) == detect_kind(file(f"{text} misspelt: 1")) == kind
    assert detect_kind(file(binary(text, message))) == kind


def test_paddles_own_files(shared):
    folder = shared / "compat" / "paddle"
    assert {path.stem: detect_kind(path) for path in folder.glob("[!p]*.prototxt")} == {
        **dict.fromkeys(["async_run_train_desc", "downpour_train_desc", "hogwild_train_desc"], "trainer"),
        **dict.fromkeys(["ctr_data_feed", "mixed_slots"], "data"),
    }
    with pytest.raises(InputError, match="fleet description"):
        detect_kind(folder / "ps_example.prototxt")

    hogwild = read_trainer_desc(folder / "hogwild_train_desc.prototxt")
    assert (hogwild.desc.fetch_var_names, hogwild.desc.batch_per_print) == (["mean_0.tmp_0", "auc_0.tmp_0"], 50)
    assert hogwild.desc.fetch_labels == ["loss", "auc"]
    downpour = read_trainer_desc(folder / "downpour_train_desc.prototxt")
    assert downpour.desc.downpour_param.sparse_table[0].sparse_key_name == ["1", "2"]
    assert read_trainer_desc(folder / "async_run_train_desc.prototxt").desc.device_worker_name == "DownpourWorker"
    assert len(read_data_desc(folder / "ctr_data_feed.prototxt").multi_slot_desc.slots) == 102
    assert read_data_desc(folder / "mixed_slots.prototxt").batch_size == 2
