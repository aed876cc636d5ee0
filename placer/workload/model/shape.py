"""The shape of a transformer, and the parameters that follow from it."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from placer.errors import InputError
from placer.files.documents import Schema, lower_case, not_boolean

Size = Annotated[int, Field(gt=0, le=2**24), BeforeValidator(not_boolean)]
SizeOrZero = Annotated[int, Field(ge=0, le=2**24), BeforeValidator(not_boolean)]
_SIZE: TypeAdapter[int] = TypeAdapter(Size)


class Weights(NamedTuple):
    """Parameters that tensor parallelism divides, and those that every rank copies."""

    split: int
    copied: int = 0

    def per_gpu(self, tp: int = 1) -> float:
        return self.split / tp + self.copied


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
    """A decoder-only transformer. docs/formats.md explains each field."""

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
    def attention_widths(self) -> tuple[int, int, int, int]:
        """Values per token in the queries, keys, values and attention output."""
        if self.mla:
            keys = self.heads * (self.mla.qk_nope_head_dim + self.mla.qk_rope_head_dim)
            values = self.heads * self.mla.v_head_dim
            return keys, keys, values, values
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        return queries, keys, keys, queries

    @property
    def norm_weights(self) -> int:
        return self.hidden * (2 if self.norm == "layer" else 1)

    @property
    def attention_weights(self) -> Weights:
        """One layer's attention, with both of the layer's norms."""
        queries, keys, values, output = self.attention_widths
        split, copied = output * self.hidden, 2 * self.norm_weights
        if mla := self.mla:
            split += (mla.q_lora_rank or self.hidden) * queries
            split += mla.kv_lora_rank * self.heads * (mla.qk_nope_head_dim + mla.v_head_dim)
            latent = mla.q_lora_rank + mla.kv_lora_rank
            copied += self.hidden * (latent + mla.qk_rope_head_dim) + latent
        else:
            split += (self.hidden + (self.biases != "none")) * (queries + keys + values)
        if self.biases == "all":
            copied += self.hidden
        if self.qk_norm:
            copied += 2 * self.head_dim
        return Weights(split, copied)

    def mlp_weights(self, width: int) -> Weights:
        """One MLP or expert of this width."""
        inputs = 2 if self.mlp == "swiglu" else 1
        matrices = (inputs + 1) * self.hidden * width
        if self.biases == "all" and width:
            return Weights(matrices + inputs * width, self.hidden)
        return Weights(matrices)

    @property
    def router_and_shared_weights(self) -> Weights:
        """The part of an expert layer's MLP that every token passes through."""
        if not self.experts:
            return Weights(0)
        shared = self.mlp_weights(self.experts.shared_ffn)
        return Weights(shared.split, shared.copied + self.hidden * self.experts.count)

    @property
    def parameters(self) -> int:
        """All parameters, with tied embeddings counted once."""
        return self._parameters_with(self.experts.count if self.experts else 0)

    @property
    def active_parameters(self) -> int:
        """The parameters one token uses, embeddings included."""
        return self._parameters_with(self.experts.top_k if self.experts else 0)

    def _parameters_with(self, experts: int) -> int:
        rows = self.vocab * (1 if self.tied_embeddings else 2) + self.learned_positions
        total = rows * self.hidden + self.norm_weights + self.layers * sum(self.attention_weights)
        total += self.dense_layers * sum(self.mlp_weights(self.ffn))
        if self.experts:
            routed = experts * sum(self.mlp_weights(self.experts.ffn))
            total += (self.layers - self.dense_layers) * (
                routed + sum(self.router_and_shared_weights)
            )
        return total
