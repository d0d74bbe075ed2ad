"""Tiny seeded models from transformers, with inputs for them."""

from dataclasses import dataclass, field

import torch
import transformers

VOCABULARY = 67
# Each applies to the configurations that have such a setting.
SMALL = {
    **dict.fromkeys(("hidden_size", "d_model", "n_embd", "dim", "embedding_size", "embed_dim", "projection_dim"), 32),
    **dict.fromkeys(("intermediate_size", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "hidden_dim"), 48),
    **dict.fromkeys(("num_hidden_layers", "num_layers", "num_decoder_layers", "encoder_layers", "decoder_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("max_position_embeddings", "max_target_positions"), 64),
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"), 1),
    "num_key_value_heads": 2,
    "head_dim": 8,
    "d_kv": 8,
    "vocab_size": VOCABULARY,
    "image_size": 32,
    "patch_size": 8,
    "word_embed_proj_dim": 32,
    "sliding_window": 4,
    "moe_intermediate_size": 16,
    "use_cache": False,
}


@dataclass
class Architecture:
    model: str
    takes: str = "text"
    settings: dict = field(default_factory=dict)
    has_any_length: bool = True

    def build(self, **changes):
        model_class = getattr(transformers, self.model)
        usual = model_class.config_class()
        known = {usual.attribute_map.get(name, name): value for name, value in SMALL.items()}
        small = {name: value for name, value in known.items() if vars(usual).get(name) is not None}
        config = model_class.config_class(**small | self.settings | changes)
        torch.manual_seed(0)
        model = model_class(config).eval()
        # Biases start at 0 and norms at 1, which would hide their faults.
        with torch.no_grad():
            for name, tensor in model.state_dict().items():
                if tensor.is_floating_point() and (tensor.ndim < 2 or "running" in name):
                    tensor += 0.2 * torch.rand_like(tensor)
                elif tensor.is_floating_point() and tensor.numel() > 1:
                    tensor += torch.randn_like(tensor) * (0.5 * tensor[0].numel() ** -0.5)
        return model

    def inputs(self, length):
        """By name. The second row is padded."""
        ids, mask = torch.randint(2, VOCABULARY, (2, length)), torch.ones(2, length, dtype=torch.int64)
        mask[1, -2:] = 0
        pixels = torch.randn(2, 3, 32, 32)
        return {
            "text": {"input_ids": ids},
            "padded": {"input_ids": ids, "attention_mask": mask},
            "pairs": {
                "input_ids": ids,
                "attention_mask": mask,
                "decoder_input_ids": torch.randint(2, VOCABULARY, (2, 5)),
            },
            "image": {"pixel_values": pixels},
            "video": {"pixel_values": torch.randn(1, 4, 3, 32, 32)},
            "both": {"input_ids": ids, "pixel_values": pixels},
            "speech": {"input_features": torch.randn(2, 8, 24), "decoder_input_ids": ids},
            "wave": {"input_values": torch.randn(2, 200)},
        }[self.takes]

    def dynamic_shapes(self):
        if not self.has_any_length:
            return None
        length = torch.export.Dim("T", max=40)
        varying = ("decoder_input_ids",) if self.takes == "speech" else ("input_ids", "attention_mask")
        return {name: {1: length} if name in varying else None for name in self.inputs(7)}


STAGES = {"hidden_sizes": [8, 16], "depths": [1, 3], "num_stages": 2}
WAVES = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 8}
MAIN = {
    "llama": Architecture("LlamaForCausalLM"),
    "qwen3": Architecture("Qwen3ForCausalLM", "padded"),
    "gpt2": Architecture("GPT2LMHeadModel"),
    "bert": Architecture("BertModel", "padded"),
    "t5": Architecture("T5ForConditionalGeneration", "pairs", {"num_layers": 3}),
    "vit": Architecture("ViTForImageClassification", "image"),
    "resnet": Architecture("ResNetForImageClassification", "image", STAGES | {"embedding_size": 8}),
    "whisper": Architecture(
        "WhisperForConditionalGeneration", "speech", {"num_mel_bins": 8, "max_source_positions": 12}
    ),
}
DECODERS = """Mistral Qwen2 Gemma Gemma2 Gemma3 Phi Phi3 GPTNeoX OPT Bloom Falcon Mpt StableLm Starcoder2 Olmo
    Olmo2 Cohere Granite GPTBigCode XGLM BioGpt Glm SmolLM3 Persimmon Mixtral Qwen3Moe Olmoe GraniteMoe"""
ENCODERS = """Roberta DistilBert Albert Electra DebertaV2 Deberta MPNet ModernBert RoFormer ConvBert
    SqueezeBert CLIPText SiglipText LayoutLM Ernie"""
EXPERTS = {"num_local_experts": 4, "num_experts": 4, "num_experts_per_tok": 2}
OTHERS = {
    **{name.lower(): Architecture(f"{name}ForCausalLM") for name in DECODERS.split()},
    **{name.lower(): Architecture(f"{name}Model", "padded") for name in ENCODERS.split()},
    **{
        name.lower(): Architecture(f"{name}ForConditionalGeneration", "pairs")
        for name in ("Bart", "MBart", "Pegasus", "M2M100", "MT5", "Blenderbot")
    },
    **{
        name.lower(): Architecture(f"{name}Model", "image")
        for name in ("DeiT", "Beit", "Dinov2", "CLIPVision", "SiglipVision", "IJepa")
    },
    **{name.lower(): Architecture(f"{name}Model", "wave", WAVES) for name in ("Wav2Vec2", "Hubert", "WavLM")},
    **{
        name: Architecture(model, settings=EXPERTS)
        for name, model in {
            "qwen3moe": "Qwen3MoeForCausalLM",
            "olmoe": "OlmoeForCausalLM",
            "gptoss": "GptOssForCausalLM",
        }.items()
    },
    "mobilebert": Architecture("MobileBertModel", "padded", {"intra_bottleneck_size": 16}, False),
    "gptj": Architecture("GPTJForCausalLM", settings={"rotary_dim": 4}),
    "codegen": Architecture("CodeGenForCausalLM", settings={"rotary_dim": 4}),
    "gptneo": Architecture(
        "GPTNeoForCausalLM", settings={"attention_types": [[["global", "local"], 1]], "window_size": 4}
    ),
    "mamba": Architecture("MambaForCausalLM", "text", {"state_size": 4}, False),
    "swin": Architecture(
        "SwinModel", "image", {"patch_size": 2, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
    ),
    "swinv2": Architecture(
        "Swinv2Model",
        "image",
        {"patch_size": 2, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4, "pretrained_window_sizes": [0, 0]},
    ),
    "convnext": Architecture("ConvNextModel", "image", STAGES | {"patch_size": 4}),
    "convnextv2": Architecture("ConvNextV2Model", "image", STAGES | {"patch_size": 4}),
    "regnet": Architecture("RegNetModel", "image", STAGES | {"embedding_size": 8, "groups_width": 4}),
    "mobilenetv1": Architecture("MobileNetV1Model", "image", {"depth_multiplier": 0.02}),
    "mobilenetv2": Architecture("MobileNetV2Model", "image", {"depth_multiplier": 0.1}),
    "efficientnet": Architecture(
        "EfficientNetModel", "image", {"width_coefficient": 0.1, "depth_coefficient": 0.2, "hidden_dim": 128}
    ),
    "poolformer": Architecture("PoolFormerModel", "image", STAGES | {"num_encoder_blocks": 2}),
    "segformer": Architecture(
        "SegformerForSemanticSegmentation",
        "image",
        STAGES
        | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2], "sr_ratios": [2, 1], "decoder_hidden_size": 8},
    ),
    "videomae": Architecture("VideoMAEModel", "video", {"num_frames": 4}),
}
