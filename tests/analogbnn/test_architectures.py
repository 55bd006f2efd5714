"""Every architecture of transformers that builds at a tiny size either gives its own loss, or is refused."""

import collections
import contextlib
import warnings

import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.nn.loaders import as_data
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.scoring import measure
from crossbar import Hardware

transformers = pytest.importorskip("transformers", reason="transformers is not installed")
pytestmark = pytest.mark.slow
HEADS = (
    *("CausalLM", "MaskedLM", "Seq2SeqLM", "SequenceClassification"),
    *("ImageClassification", "AudioClassification", "SpeechSeq2Seq"),
)
WORDS, MOST_PARAMETERS = 64, 1_500_000
SMALL = {
    WORDS: "vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size encoder_vocab_size vocab_size_per_layer_input",
    32: "hidden_size d_model n_embd dim embedding_size emb_dim word_embed_proj_dim pooler_hidden_size image_size "
    "output_hidden_size intermediate_size ffn_dim d_ff n_inner d_inner encoder_ffn_dim decoder_ffn_dim hidden_dim "
    "ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size classifier_proj_size lru_width "
    "attention_hidden_size",
    16: "head_dim d_kv d_head kv_lora_rank q_lora_rank v_head_dim max_source_positions",
    8: "rotary_dim qk_rope_head_dim qk_nope_head_dim patch_size",
    4: "num_experts num_local_experts n_routed_experts",
    2: "num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads num_hidden_layers "
    "decoder_attention_heads n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers "
    "num_experts_per_tok num_conv_pos_embedding_groups eos_token_id sep_token_id",
    1: "n_group topk_group first_k_dense_replace bos_token_id decoder_start_token_id cls_token_id",
    0: "pad_token_id",
}
SIZES = {name: size for size, names in SMALL.items() for name in names.split()}


def shrunk(config):
    own = {name: value for name, value in vars(config).items() if not name.startswith("_")}
    changes = {name: SIZES[name] for name, value in own.items() if name in SIZES and type(value) is int}
    changes |= {name: shrunk(value) for name, value in own.items() if isinstance(value, transformers.PreTrainedConfig)}
    changes |= {name: SIZES[name] for name in own.keys() & {"pad_token_id", "decoder_start_token_id"}}
    for name in own.keys() & {"hidden_sizes", "conv_dim", "tdnn_dim", "depths"}:
        if isinstance(own[name], list | tuple):
            changes[name] = [1 if name == "depths" else 16] * len(own[name])
    return type(config)(**changes)


def examples(head, model):
    generator = torch.Generator().manual_seed(0)
    ids, mask = torch.randint(3, WORDS, (2, 4, 8), generator=generator), torch.ones(4, 8, dtype=torch.int64)
    ids[..., -1] = 2
    text, classes = {"input_ids": ids[0], "attention_mask": mask}, torch.arange(4) % 2
    if model.main_input_name != "input_ids":
        bins = getattr(model.config, "num_mel_bins", 80)
        shape = {"pixel_values": (3, 32, 32), "input_features": (bins, 32)}.get(model.main_input_name, (1600,))
        text = {model.main_input_name: torch.randn(4, *shape, generator=generator)}
    if "Classification" in head:
        return text | {"labels": classes}
    labels = (ids[1] if head == "MaskedLM" or model.config.is_encoder_decoder else ids[0]).clone()
    labels[0, 5:] = -100
    return text | {"labels": labels}


def built(head, config_class):
    """The model, its inputs and its own output; or None."""
    auto = getattr(transformers, f"AutoModelFor{head}")
    with contextlib.suppress(Exception):
        config = shrunk(config_class())
        if head == "CausalLM" and hasattr(config, "is_decoder"):
            config.is_decoder = True
        with torch.device("meta"):
            if sum(map(torch.numel, auto.from_config(config).parameters())) > MOST_PARAMETERS:
                return None
        torch.manual_seed(0)
        model = auto.from_config(config).float().eval()
        x = examples(head, model)
        with torch.no_grad():
            output = model(**x)
        return (model, x, output) if output.loss.isfinite() else None
    return None


def own_losses(head, x, output):
    """Some causal models take their labels as shifted already, and ProphetNet adds the loss of later tokens."""
    losses = [float(output.loss)]
    if head == "CausalLM":
        losses.append(float(nn.functional.cross_entropy(output.logits[:, :-1].mT, x["labels"][:, 1:])))
    if head == "Seq2SeqLM":
        losses.append(float(nn.functional.cross_entropy(output.logits.mT, x["labels"])))
    return losses


def outcome(head, model, x, output):
    try:
        data = as_data(model, x)
        task = task_for(model, data, None)
        chip = analogbnn.deploy(model, devices.load("gaussian"), Hardware.ideal(), data)
        scores = [task.scores(measure(each, task, data, 0, 1))["nll"] for each in (model, chip)]
    except devices.errors.InputError as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", repr(error)
    with torch.no_grad():
        found = chip(**x).logits
    is_right = any(scores == pytest.approx([loss, loss], rel=2e-3) for loss in own_losses(head, x, output))
    is_right &= bool((found - output.logits).abs().max() <= 1e-3 * output.logits.abs().max() + 1e-6)
    return ("ran", "") if is_right else ("wrong", f"{scores} against {own_losses(head, x, output)}")


@pytest.mark.parametrize("head", HEADS)
def test_none_gives_a_wrong_number_or_an_internal_error_and_nine_in_ten_run(head):
    transformers.logging.set_verbosity_error()
    found = collections.defaultdict(dict)
    with warnings.catch_warnings(action="ignore"):
        for config_class in getattr(transformers, f"AutoModelFor{head}")._model_mapping.keys():  # noqa: SIM118
            if case := built(head, config_class):
                result, why = outcome(head, *case)
                found[result][type(case[0]).__name__] = why[:160]
    counts = {result: len(each) for result, each in found.items()}
    print(head, counts, *(f"\n{result} {each}" for result in found.keys() - {"ran"} for each in found[result].items()))
    assert not found["wrong"] and not found["crashed"] and counts["ran"] >= 0.9 * sum(counts.values())
