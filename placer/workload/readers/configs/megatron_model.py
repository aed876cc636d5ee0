"""The model that Megatron-LM's arguments describe, and how they cut it into pipeline chunks."""

import ast
import re
from typing import Any

from placer.workload.readers.configs.entries import Entries, UnknownValueError
from placer.workload.readers.configs.written import WrittenJob

LAYOUT = "--pipeline-model-parallel-layout"
CHUNKS = "--num-virtual-stages-per-pipeline-rank"
_LAYERS = ("num_layers", "encoder_num_layers")
_PATTERNS = ("hybrid_layer_pattern", "hybrid_override_pattern")
_OTHER_MODELS = (*_PATTERNS, "is_hybrid_model", "decoder_num_layers", "heterogeneous_block_specs")
_LATENT_ATTENTION = {
    "q_lora_rank": ("q_lora_rank", 0),
    "kv_lora_rank": ("kv_lora_rank", 32),
    "qk_nope_head_dim": ("qk_head_dim", 128),
    "qk_rope_head_dim": ("qk_pos_emb_head_dim", 64),
    "v_head_dim": ("v_head_dim", 128),
}
_REPEATS = re.compile(r"\(([^()]++)\)\*(\d{1,4})"), re.compile(r"(.)\*(\d{1,4})")
_LONGEST_PATTERN = 16_384


def model_fields(args: Entries, _: WrittenJob) -> dict[str, Any] | None:
    """Return a `Model`'s fields, apart from its name and vocabulary."""
    if others := args.in_use(*_OTHER_MODELS):
        raise UnknownValueError(f"{others[0]} describes a kind of model that placer lacks")
    layers, hidden = args.size(*_LAYERS), args.size("hidden_size")
    if not (layers or hidden):
        return None
    if not (layers and hidden and (heads := args.size("num_attention_heads"))):
        raise UnknownValueError("num_layers, hidden_size or num_attention_heads is missing")
    usual_ffn = int(8 * hidden / 3 / 64) * 64 if args.switch("swiglu") else 4 * hidden
    ffn = args.size("ffn_hidden_size") or usual_ffn
    groups = (args.size("num_query_groups") or 1) if args.switch("group_query_attention") else None
    has_biases = args.switch("add_bias_linear") is not False and not args.has("disable_bias_linear")
    is_gated = any(map(args.switch, ("swiglu", "gated_linear_unit", "quick_geglu")))
    mla = {key: args.number(name) or usual for key, (name, usual) in _LATENT_ATTENTION.items()}
    return {
        "layers": layers,
        "hidden": hidden,
        "heads": heads,
        "kv_heads": groups or args.size("num_key_value_heads") or heads,
        "head_dim": args.size("kv_channels") or hidden // heads,
        "ffn": ffn,
        "tied_embeddings": not args.switch("untie_embeddings_and_output_weights"),
        "mlp": "swiglu" if is_gated else "gelu",
        "norm": "rms" if "rms" in (args.text("normalization") or "").lower() else "layer",
        "biases": "all" if has_biases else "qkv" if args.switch("add_qkv_bias") else "none",
        "qk_norm": bool(args.switch("qk_layernorm")),
        "learned_positions": _learned_positions(args),
        "experts": _experts(args, layers, ffn),
        "mla": mla if args.switch("multi_latent_attention") else None,
    }


def _learned_positions(args: Entries) -> int:
    is_learned = (
        args.text("position_embedding_type") in (None, "learned_absolute")
        and args.switch("add_position_embedding") is not False
        and not args.in_use("use_rotary_position_embeddings", "no_position_embedding")
    )
    return (args.size("max_position_embeddings") or 0) if is_learned else 0


def _experts(args: Entries, layers: int, ffn: int) -> dict[str, int] | None:
    # Megatron-DeepSpeed logs a list, in which one expert is a dense layer.
    listed = re.fullmatch(r"\[(\d{1,6})\]", args.text("num_experts") or "")
    count = int(listed[1]) if listed else args.number("num_experts", "num_moe_experts")
    if not count or count == 1:
        return None
    return {
        "count": count,
        "top_k": args.size("moe_router_topk", "topk") or (1 if args.in_use("deepspeed") else 2),
        "ffn": args.size("moe_ffn_hidden_size") or ffn,
        "shared_ffn": args.number("moe_shared_expert_intermediate_size") or 0,
        "dense_layers": expert_layers(args, layers).count(0),
    }


def expert_layers(args: Entries, layers: int) -> list[int]:
    """Return 1 for each layer with experts, and 0 for each dense one."""
    names = "moe_layer_freq", "expert_interval"
    text = args.text(*names) or ("2" if args.in_use("deepspeed") else "1")
    try:
        found = _evaluated(ast.parse(text.replace("\\", "").replace("'", ""), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        found = 0
    if isinstance(found, int) and found > 0:
        return [int(layer % found == 0) for layer in range(min(layers, _LONGEST_PATTERN))]
    if isinstance(found, int) or len(found) != layers or not all(x in (0, 1) for x in found):
        raise args.wrong(names, f"a period, or a 0 or 1 for each of {layers} layers")
    return list(found)


def _evaluated(node: ast.expr) -> Any:
    """Work out an expression such as `[0]*3+[1]*11`, which Megatron passes to `eval`."""
    match node:
        case ast.Constant(value=int(number)) if number <= _LONGEST_PATTERN:
            return number
        case ast.List(elts=items):
            return [_evaluated(item) for item in items]
        case ast.BinOp(op=ast.Add()):
            return _evaluated(node.left) + _evaluated(node.right)
        case ast.BinOp(op=ast.Mult()):
            left, right = _evaluated(node.left), _evaluated(node.right)
            sizes = [len(x) if isinstance(x, list) else x for x in (left, right)]
            if sizes[0] * sizes[1] <= _LONGEST_PATTERN:
                return left * right
    raise ValueError


def _layout(args: Entries) -> list[int] | None:
    """Return the layers of each chunk, if the arguments list them."""
    if "|" in (pattern := (args.text(*_PATTERNS) or "").partition("/")[0]):
        return [len(chunk) for chunk in pattern.split("|")]
    if (text := args.text(LAYOUT)) is None:
        return None
    if text.startswith("[["):
        return [chunk.count("decoder") for chunk in re.findall(r"\[([^][]*+)\]", text)]
    text = re.sub(r"[\\,'\"\s]", "", text)
    for repeat in _REPEATS:
        if sum(len(part) * int(times) for part, times in repeat.findall(text)) <= _LONGEST_PATTERN:
            text = repeat.sub(lambda found: found[1] * int(found[2]), text)
    if not re.fullmatch(r"[EtmL|]+", text):
        raise args.wrong([LAYOUT], "a layout of E, t, m and L")
    return [chunk.count("t") for chunk in text.split("|")]


def _end_slots(args: Entries) -> list[int]:
    """Return how many layers the embedding and the loss count as."""
    names = (f"account_for_{end}_in_pipeline_split" for end in ("embedding", "loss"))
    return [int(bool(args.switch(name))) for name in names]


def _layers(args: Entries, job: WrittenJob) -> int | None:
    return job.model.layers if job.model else args.size(*_LAYERS)


def interleaving(args: Entries, job: WrittenJob) -> int | None:
    if (pp := job.degree("pp")) == 1:
        return None
    if layout := _layout(args):
        return _share(len(layout), pp, "the layout's chunks", "stages")
    if vpp := args.size("virtual_pipeline_model_parallel_size", CHUNKS):
        return vpp
    if not (size := args.size("num_layers_per_virtual_pipeline_stage")):
        return None
    if not (layers := _layers(args, job)):
        raise UnknownValueError("the number of chunks follows from the model, which is not known")
    slots = layers + sum(_end_slots(args))
    return _share(slots, pp * size, "the layers", f"(pp {pp} x {size} in a chunk)")


def chunk_layers(args: Entries, job: WrittenJob) -> tuple[int, ...] | None:
    pp, vpp, layers = job.degree("pp"), job.degree("vpp"), _layers(args, job)
    if pp == 1 or "vpp" in job.open:
        return None
    if layout := _layout(args):
        return tuple(layout)
    first, last = (
        args.number(f"decoder_{end}_pipeline_num_layers", f"num_layers_in_{end}_pipeline_stage")
        for end in ("first", "last")
    )
    if layers and (first is not None or last is not None):
        head, tail = ([] if count is None else [count] for count in (first, last))
        others = pp - len(head + tail)
        rest = _share(layers - sum(head + tail), others or 1, "the other layers", "stages")
        stages = *head, *[rest] * others, *tail
        return tuple(_share(count, vpp, "a stage's layers", "chunks") for count in stages) * vpp
    if not (layers and any(ends := _end_slots(args))):
        return None
    size = _share(layers + sum(ends), pp * vpp, "the layers and ends", "chunks")
    return size - ends[0], *[size] * (pp * vpp - 2), size - ends[1]


def _share(total: int, parts: int, things: str, among: str) -> int:
    if total < 0 or total % parts or parts > _LONGEST_PATTERN:
        raise UnknownValueError(f"{things}, {total}, cannot be divided by {parts} {among}")
    return total // parts
