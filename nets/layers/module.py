"""The layers that run a user's own module and loss. `nets/torch/module` does the work."""

from __future__ import annotations

from functools import cached_property

from ...protos.errors import InputError
from ...tables.kernels.hashing import salt
from ..blob import Shape
from ..layer import MAX_SOURCES, Layer, PassContext
from ..user_module import ModuleInput, Runner, Signature
from .embedding import SequenceEmbedding, SparseEmbedding
from .inputs import SlotInput
from .losses import Loss


class Module(Layer):
    """Gives its sources to a user's module, by column, and outputs the logits.

    Its params are the module's parameters and buffers. Their shapes are written in the description, so that a net can
    be built, and a save exported, without the module's code.
    """

    confs = ("module_conf",)
    source_counts = (1, MAX_SOURCES)
    skippable = False
    cpu_only = True

    def setup(self) -> Shape:
        self._inputs = [self._input(layer) for layer in self.source_layers]
        for proto in self.proto.param:
            self.add_param(*proto.shape, role=proto.name)
        return (self.positive("module_conf.num_output", self.proto.module_conf.num_output),)

    def _input(self, layer: Layer) -> ModuleInput:
        schema = self.context.schema
        shape = layer.output.shape
        if schema and isinstance(layer, SparseEmbedding | SequenceEmbedding):
            kind = "sequence" if isinstance(layer, SequenceEmbedding) else "categories"
            return ModuleInput({schema.slots[slot]: shape[-1] for slot in layer.slots}, kind, shape)
        if schema and isinstance(layer, SlotInput):
            return ModuleInput(dict(schema.numbers), "numbers", shape)
        raise self.error(f"its sources must be embeddings or a kSlotInput layer, and {layer.name!r} is neither")

    def instantiate(self, seed: int = 0) -> Runner:
        """Make a new instance of the module. Raises InputError if its code has not been given."""
        conf = self.proto.module_conf
        if self.context.module is None:
            raise missing_code(conf.name)
        return self.context.module.code.runner(Signature(self._inputs, list(conf.column), conf.num_output, seed))

    @cached_property
    def runner(self) -> Runner:
        """The instance that this layer runs. Raises InputError unless its state is that of the layer's params."""
        runner = self.instantiate()
        found = {name: state.value.shape for name, state in runner.state().items()}
        described = {param.name: param.shape for param in self.params}
        for name in described | found:
            if found.get(name) != described.get(name):
                here, saved = (list(shapes[name]) if name in shapes else "absent" for shapes in (found, described))
                raise InputError(
                    f"{name!r} is {here} in this {runner.name}, but {saved} in the {self.proto.module_conf.name} that "
                    "was trained; give model= what made that one"
                )
        by_name = {param.name: param for param in self.params}
        self._state = [by_name[name] for name in found]
        return runner

    def forward(self, run: PassContext) -> None:
        runner = self.runner
        lengths = {
            layer.proto.sequence_embedding_conf.slot: layer.lengths
            for layer in self.source_layers
            if isinstance(layer, SequenceEmbedding)
        }
        seed = int(salt(*run.seed, run.first_row)) if run.training else None
        inputs = [source.data for source in self.sources]
        self.output.data = runner.forward([param.value for param in self._state], inputs, lengths, seed)

    def backward(self, run: PassContext) -> None:
        grads = self.runner.backward(self.output.grad, run.scale, [param.grad for param in self._state])
        for source, grad in zip(self.sources, grads, strict=True):
            if grad is not None:
                source.give(grad)


class ModuleLoss(Loss):
    """Replaces the loss so far by the user's own. Its sources are a kModule layer, the usual loss and the input layer.

    The usual loss still gives the scores and the metrics. A model that is loaded without this code reports only those.
    """

    source_counts = (3, 3)
    cpu_only = True

    def setup(self) -> Shape:
        module = self.source_layers[0]
        if not (isinstance(module, Module) and self.source_layers[2].has_labels):
            raise self.error("its sources must be a kModule layer, a loss and an input layer")
        self._module = module
        return (0,)

    def forward(self, run: PassContext) -> None:
        self.output.allocate(self.rows())
        labels = self.sources[2].labels
        if labels is not None and self.context.module and self.context.module.code.loss:
            run.outcome.loss = self._module.runner.loss(labels, run.weights)

    def wants_backward(self, run: PassContext) -> bool:
        return False


def missing_code(name: str) -> InputError:
    """Return the error for a job or a save whose module has not been given."""
    return InputError(
        f"this model is the PyTorch module {name}, and a save holds no code; "
        f"give it in Python, as in rayps.load(folder, model={name}) or rayps.train(model={name}, ...)"
    )
