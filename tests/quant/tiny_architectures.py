"""Builds any architecture of transformers at a tiny size, and finds inputs that it accepts.

It guesses from the names of settings and arguments, and tries the next guess when one fails.
"""

import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

LIMIT = 16_000_000  # weights
VOCABULARY = 256
TASKS = ["CAUSAL_LM", "SEQ_TO_SEQ_CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SPEECH_SEQ_2_SEQ", "MASKED_LM"]
TASKS += ["IMAGE_CLASSIFICATION", "OBJECT_DETECTION", "CTC"]

DEPTH = r"(^|_)(layers?|depth|n_layer|num_blocks)$"
SIZES = [
    (r"(^|_)(n_group|topk_group|n_groups|num_group|num_kv_heads)$", 1),
    (r"experts_per_tok|moe_top_?k|top_k_experts|^moe_k$", 2),
    (r"^(n_routed|num|num_local|moe_num)_experts$|zero_expert_num", 4),
    (r"^(qk_rope|qk_nope)_head_dim$|^rotary_dim$", 16),
    (r"^coordinate_size$", 8),
    (r"^shape_size$", 16),
    (r"^mamba_(n_|num_)heads$", 4),
    (r"head_?dim$|^d_kv$|d_head$|headdim|dim_head|kv_channels|head_size$", 32),
    (r"heads?$", 2),
    (r"intermediate|ffn|_ff$|^dff$|d_inner|mlp_dim|feed_?forward|linear_units|d_ssm", 128),
    (r"hidden_(size|dim)|d_model|n_embd|emb(ed|edding)?_(dim|size)|lora_rank|(^|_)dim$", 64),
    (r"(projection|output|project|proj|codevector|codebook)_(dims?|size)$|width$", 64),
    (r"_channels?$|_state(_size)?$|^state_size$|chunk_size$", 64),
]
SIZES = [(re.compile(pattern), size) for pattern, size in SIZES]
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 16, 32, 64]}
RESNET |= {"depths": [1] * 4, "out_indices": [2, 3, 4]}
REQUIRED = {"prediction_length": 4, "vocabulary_map": {"<image>": 250}, "pad_token_id": 0}
REQUIRED |= {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
REQUIRED |= {"vocab_size": VOCABULARY, "image_token_index": 250, "default_language": "en_XX"}
REQUIRED |= {"attn_layer_indices": [1]}
# What each attempt shrinks, besides the vocabulary.
ATTEMPTS = [
    {"depth", "width", "image"},
    {"depth", "width", "image", "afresh"},
    {"depth", "width", "image", "sections"},
    {"depth", "width"},
    {"depth", "width", "image", "wide heads"},
    {"width", "image"},
    {"depth", "image"},
    {"depth"},
    set(),
]


def model_classes():
    """Map each model type to the name of a class, with a head where there is a usual one."""
    tables = [f"MODEL_FOR_{task}_MAPPING_NAMES" for task in TASKS] + ["MODEL_MAPPING_NAMES"]
    tables += [name for name in vars(modeling_auto) if name.endswith("_MAPPING_NAMES")]
    found = {}
    for table in tables:
        for kind, name in getattr(modeling_auto, table).items() if "MODEL" in table else ():
            found.setdefault(kind, []).append(name if isinstance(name, str) else name[0])
    return {kind: list(dict.fromkeys(names)) for kind, names in sorted(found.items())}


def shrunk(settings, parts, tokens):
    result = {}
    depth = next((settings[key] for key in settings if is_depth(key, settings[key])), None)
    depth = settings.get("num_hidden_layers", depth)
    for key, value in settings.items():
        new = value
        if not isinstance(key, str) or key in ("id2label", "label2id"):
            pass
        elif isinstance(value, dict) and value.get("model_type") == "timm_backbone":
            new = RESNET
        elif key == "rope_parameters" and value and "sections" in parts:
            new = value | {"mrope_section": [4, 6, 6]}
        elif isinstance(value, dict):
            new = shrunk(value, parts, tokens)
            if "model_type" not in value:
                new = value | new
        elif re.search(r"token_(id|index)|_(start|end|patch)_id$", key):
            new = (
                [token(it, tokens) for it in value] if type(value) is list else token(value, tokens)
            )
        elif value is None:
            new = REQUIRED.get(key)
        elif key == "num_heads" and "expand" in settings and "width" in parts:
            new = 4  # Mamba's heads cover twice the width
        elif type(value) is int:
            new = shrunk_number(key, value, parts)
        elif type(value) in (list, tuple) and value:
            new = shrunk_list(key, list(value), parts, depth)
        if "afresh" not in parts or new != value or key == "model_type":
            result[key] = new
    if "width" in parts and settings.get("qk_rope_head_dim") == settings.get("head_dim", 0):
        result["head_dim"] = 16
    if "afresh" in parts:
        result.pop("layer_types", None)
        result.pop("per_layer_config", None)
    return result


def is_depth(key, value):
    is_named = re.search(DEPTH, str(key)) and not re.search("feat_extract|every|feature_l", key)
    return is_named and type(value) is int and value > 2


def token(value, tokens):
    if type(value) is not int or value < VOCABULARY - 56:
        return value
    return tokens.setdefault(value, VOCABULARY - 1 - len(tokens))


def shrunk_number(key, value, parts):
    if re.search("vocab(_size|$)|hash_buckets|^num_embeddings", key):
        return min(value, VOCABULARY)
    if re.search("max_position_embeddings|n_positions", key):
        return min(value, 512)
    if "depth" in parts and re.search("kv_shared_layers|nextn|mtp", key):
        return 0
    if "depth" in parts and re.search("first_k_dense|dense_layers", key):
        return min(value, 1)
    if is_depth(key, value):
        return 2 if "depth" in parts else value
    if key == "image_size":
        return (
            {0: 64, 14: 56}[14 if value % 14 == 0 and value % 32 else 0]
            if "image" in parts
            else value
        )
    if "width" in parts:
        size = next((size for name, size in SIZES if name.search(key)), value)
        if "wide heads" in parts:  # for rotary sections that assume heads of 128
            size = {32: 128, 64: 256}.get(size, size)
        return min(value, size)
    return value


def shrunk_list(key, value, parts, depth):
    if "mrope_section" in key and "width" in parts and "wide heads" not in parts:
        return [4, 6, 6] if len(value) == 3 else value
    if "depth" in parts and key in ("depths", "num_blocks"):
        return [min(it, 1) if type(it) is int else it for it in value]
    is_by_layer = len(value) == depth and (depth > 7 or re.search("type|layer|window", key))
    if "depth" in parts and is_by_layer:
        return [value[0], next((it for it in value if it != value[0]), value[0])]
    if "depth" in parts and re.search("_indexes$|_indices$|layer_ids", key) and depth:
        return [1] if key != "out_indices" else value
    if "width" in parts and key.endswith("heads") and type(value[0]) is int:
        return [2] * len(value)
    if "width" in parts and key in ("conv_dim", "tdnn_dim"):
        return [64] * len(value)
    return value


def every_config(config):
    yield config
    for value in vars(config).values():
        if isinstance(value, transformers.PreTrainedConfig):
            yield from every_config(value)


def setting(config, *names, default=None):
    found = (getattr(each, name, None) for name in names for each in every_config(config))
    return next((value for value in found if value is not None), default)


def pair(value):
    return tuple(value[-2:]) if isinstance(value, list | tuple) else (value, value)


def guesses(config, function):
    """Yield sets of arguments, the fullest first."""
    names = inspect.signature(function).parameters
    ids = torch.arange(4, 20)[None]
    vision = getattr(config, "vision_config", None) or config
    size = pair(setting(vision, "image_size", default=64))
    size = size if all(type(it) is int and it <= 512 for it in size) else (64, 64)
    colours = setting(vision, "num_channels", default=3)
    patch = pair(setting(vision, "patch_size", default=16))[0]
    frames = setting(config, "num_frames", "frames_per_clip", default=2)
    bins = setting(
        config, "num_mel_bins", "feature_projection_input_dim", "feature_size", default=80
    )
    length = 2 * setting(config, "max_source_positions", default=32)
    images = [{"pixel_values": torch.rand(1, colours, *size)}]
    images += [{"pixel_values": torch.rand(1, frames, colours, *size)}]
    images += [{"pixel_values_videos": torch.rand(1, 2, colours, *size)}]
    if type(patch) is int:
        flat = torch.rand(
            16, colours * patch**2 * setting(vision, "temporal_patch_size", default=1)
        )
        grid, shapes = torch.tensor([[1, 4, 4]]), torch.tensor([[4, 4]])
        images.insert(0, {"pixel_values": flat, "image_grid_thw": grid})
        images += [{"hidden_states": flat, "grid_thw": grid}]
        mask = {"pixel_attention_mask": torch.ones(1, 16, dtype=int), "spatial_shapes": shapes}
        images.insert(0, {"pixel_values": flat[None]} | mask)
    images += [images[-4] | {"image_sizes": torch.tensor([size])}] if type(patch) is int else []
    sounds = [{"input_values": torch.randn(shape)} for shape in [(1, 4000), (1, 1, 4000)]]
    sounds += [{"input_values": torch.randn(1, setting(config, "max_length", default=64), bins)}]
    for shape in (1, bins, length), (1, 64, bins):
        sounds += [{"input_features": torch.randn(shape)}]
    series = torch.randn(1, setting(config, "context_length", default=32), 1)
    others = [*images, *sounds, {"past_values": series}, {"past_values": series[..., 0]}]
    text = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    text = {name: value for name, value in text.items() if name in names and "input_ids" in names}
    decoder = {"decoder_input_ids": ids[:, :6]} if "decoder_input_ids" in names else {}
    for other in others:
        if other.keys() <= names.keys():
            yield text | decoder | other
            for more in companions(other):
                if more.keys() <= names.keys():
                    yield text | decoder | other | more
    if text:
        yield text | decoder
        yield text | decoder | {"use_cache": torch.tensor(False)}
        if "bbox" in names:
            yield text | decoder | {"bbox": torch.zeros(1, 16, 4, dtype=int)}


def companions(inputs):
    """Yield arguments that some models need beside an image or a sound."""
    x = next(iter(inputs.values()))
    for name in ("input_features_mask", "feature_attention_mask", "attention_mask", "padding_mask"):
        for length in x.shape[1:] if "pixel_values" not in inputs else ():
            yield {name: torch.ones(1, length, dtype=int)}
    yield {"bbox": torch.zeros(1, 16, 4, dtype=int)}
    yield {"qformer_input_ids": torch.arange(4, 8)[None]}
    yield {"image_embeds_position_mask": torch.zeros(1, 16)}
    yield {"input_points": torch.ones(1, 1, 1, 2)}


def floats_in(value):
    if isinstance(value, torch.Tensor):
        return [value] if value.is_floating_point() and value.numel() else []
    if isinstance(value, dict):
        value = list(value.values())
    return [it for each in value for it in floats_in(each)] if type(value) in (list, tuple) else []


@torch.no_grad()
def run(model, calls):
    outputs = []
    for method, arguments in calls:
        torch.manual_seed(0)
        copies = {name: value.clone() for name, value in arguments.items()}
        # compressed-tensors decodes in a hook, which calling `forward` itself would skip.
        outputs += floats_in((model if method == "forward" else getattr(model, method))(**copies))
    return outputs


def find_calls(model):
    """Return a call of `forward`, and of an image or audio encoder that this does not reach."""
    calls, problem = [], "none of the guessed inputs suits it"
    for method in ("forward", "get_image_features", "get_audio_features"):
        if not hasattr(model, method) or any(len({*it} - TEXT) for _, it in calls):
            continue
        for arguments in guesses(model.config, getattr(model, method)):
            try:
                outputs = run(model, [(method, arguments)])
            except Exception as error:
                problem = repr(error)
                continue
            if outputs and not any(it.isnan().any() for it in outputs):
                calls.append((method, arguments))
                break
        if not calls:
            raise ValueError(problem)
    return calls


TEXT = {"use_cache", "input_ids", "attention_mask", "decoder_input_ids"}


def randomized(model):
    """Many weights start at or near zero, where an error in them would not show."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear | transformers.Conv1D):
            columns = getattr(layer, "in_features", None) or layer.nx
            layer.weight.data.normal_(0, 0.5 / columns**0.5)
            if layer.bias is not None:
                layer.bias.data.normal_(0, 0.05)
    return model.eval()


def build(names):
    """Return a model of the first of these classes that can be built, and any calls that run it."""
    problems, idle = [], None
    for name in names[:2]:
        for parts in ATTEMPTS:
            try:
                kind = getattr(transformers, name)
                settings = shrunk(kind.config_class().to_dict(), parts, {})
                settings.pop("model_type", None)
                config = kind.config_class(**settings)
                with torch.device("meta"):
                    empty = kind(config)
                if sum(it.numel() for it in [*empty.parameters(), *empty.buffers()]) > LIMIT:
                    raise ValueError("it stays too large")
                torch.manual_seed(0)
                model = randomized(kind(config).float())
                idle = idle or model
                return model, find_calls(model)
            except Exception as error:
                problems.append(error)
    if idle is None:
        raise problems[0]
    return idle, []
