"""The shape of a transformer, and the parameters that follow from it."""

import functools
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from placer.errors import InputError
from placer.files.documents import Schema, lower_case, not_boolean
from placer.workload.model.layers.attention import AttentionLayer, LatentAttentionLayer
from placer.workload.model.layers.layer import Block, Layer
from placer.workload.model.layers.mlp import ExpertLayer, MlpLayer

Size = Annotated[int, Field(gt=0, le=2**24), BeforeValidator(not_boolean)]
SizeOrZero = Annotated[int, Field(ge=0, le=2**24), BeforeValidator(not_boolean)]
_SIZE: TypeAdapter[int] = TypeAdapter(Size)


class Experts(Schema):
    """The mixture-of-experts layers."""

    count: Size
    top_k: Size
    ffn: Size
    shared_ffn: SizeOrZero = 0
    dense_layers: SizeOrZero = 0


class LatentAttention(Schema):
    """Multi-head latent attention (MLA). A query rank of 0 means a direct projection."""

    q_lora_rank: SizeOrZero
    kv_lora_rank: Size
    qk_nope_head_dim: Size
    qk_rope_head_dim: Size
    v_head_dim: Size


class Model(Schema):
    """A decoder-only transformer. docs/reference/formats.md explains each field."""

    name: str
    description: str = ""
    aliases: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    layers: Annotated[int, Field(gt=0, le=4096), BeforeValidator(not_boolean)]
    hidden: Size
    heads: Size
    kv_heads: Size
    head_dim: Size
    ffn: SizeOrZero = 0
    vocab: Size
    seq_len: Size = 4096
    tied_embeddings: bool = False
    mlp: Annotated[Literal["swiglu", "gelu"], BeforeValidator(lower_case)] = "swiglu"
    norm: Annotated[Literal["rms", "layer"], BeforeValidator(lower_case)] = "rms"
    biases: Annotated[Literal["none", "qkv", "all"], BeforeValidator(lower_case)] = "none"
    qk_norm: bool = False
    learned_positions: SizeOrZero = 0
    experts: Experts | None = None
    mla: LatentAttention | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_head_shape(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "heads" not in data:
            return data
        defaults = {"kv_heads": data["heads"]}
        try:
            hidden, heads = (_SIZE.validate_python(data.get(key)) for key in ("hidden", "heads"))
        except ValidationError:
            return defaults | data  # the field's own check reports it
        if hidden % heads and "head_dim" not in data:
            raise InputError(f"heads {heads} does not divide hidden {hidden}; give head_dim.")
        return defaults | {"head_dim": hidden // heads} | data

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.heads % self.kv_heads:
            raise InputError(f"kv_heads {self.kv_heads} must divide heads {self.heads}.")
        if self.experts and self.experts.top_k > self.experts.count:
            raise InputError(
                f"top_k {self.experts.top_k} is more than the {self.experts.count} experts; "
                "lower it."
            )
        if self.experts and self.dense_layers >= self.layers:
            raise InputError(f"dense_layers must be fewer than the {self.layers} layers.")
        if self.dense_layers and not self.ffn:
            raise InputError("ffn is missing; give the MLP width of the dense layers.")
        return self

    @property
    def dense_layers(self) -> int:
        """How many layers, counted from the first, have a plain MLP."""
        return self.experts.dense_layers if self.experts else self.layers

    @property
    def norm_weights(self) -> int:
        return self.hidden * (2 if self.norm == "layer" else 1)

    @property
    def parameters(self) -> int:
        """All parameters, with tied embeddings counted once."""
        return self._count_parameters(only_active=False)

    @property
    def active_parameters(self) -> int:
        """The parameters one token uses, embeddings included."""
        return self._count_parameters(only_active=True)

    def _count_parameters(self, only_active: bool) -> int:
        rows = self.vocab * (1 if self.tied_embeddings else 2) + self.learned_positions
        total = rows * self.hidden + self.norm_weights
        for block, count in model_blocks(self):
            for layer in block:
                total += count * sum(layer.weights)
                if routed := layer.routed_experts:
                    experts = routed.top_k if only_active else routed.total
                    total += count * experts * sum(routed.weights)
        return total


@functools.cache
def model_blocks(model: Model) -> tuple[tuple[Block, int], ...]:
    """Expand a model's fields into runs of equal blocks, in order, each with its length.

    Layers are compared by identity, so blocks that have the same layer share one object.
    """

    def mlp(width: int) -> MlpLayer:
        up_projections = 2 if model.mlp == "swiglu" else 1
        return MlpLayer(model.hidden, width, up_projections, model.biases == "all")

    attention = _attention(model)
    runs: list[tuple[Block, int]] = [((attention, mlp(model.ffn)), model.dense_layers)]
    if experts := model.experts:
        routed, shared = mlp(experts.ffn), mlp(experts.shared_ffn)
        mixture = ExpertLayer(model.hidden, experts.count, experts.top_k, routed, shared)
        runs.append(((attention, mixture), model.layers - model.dense_layers))
    return tuple(runs)


def _attention(model: Model) -> Layer:
    copied = 2 * model.norm_weights
    if model.biases == "all":
        copied += model.hidden
    if model.qk_norm:
        copied += 2 * model.head_dim
    if mla := model.mla:
        keys = model.heads * (mla.qk_nope_head_dim + mla.qk_rope_head_dim)
        values = model.heads * mla.v_head_dim
        return LatentAttentionLayer(
            model.hidden,
            model.kv_heads,
            queries=keys,
            keys=keys,
            values=values,
            output=values,
            has_qkv_biases=False,
            copied_weights=copied,
            q_rank=mla.q_lora_rank,
            kv_rank=mla.kv_lora_rank,
            rope_width=mla.qk_rope_head_dim,
            expanded_width=model.heads * (mla.qk_nope_head_dim + mla.v_head_dim),
        )
    queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim
    widths = queries, keys, keys, queries
    return AttentionLayer(model.hidden, model.kv_heads, *widths, model.biases != "none", copied)
