"""Tiny models with random weights. Nothing is downloaded."""

import math
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import analogbnn
import devices
from analogbnn.deployment.chip_layers import arrays_by_label
from analogbnn.deployment.workload import software_workload
from analogbnn.nn.batches import without_padding
from analogbnn.tasks.scoring import measure
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.hugging_face.class_names import class_numbers
from analogbnn.zoo.hugging_face.text_table import read_text_table
from analogbnn.zoo.model_options import Options
from crossbar import Hardware

transformers = pytest.importorskip("transformers", reason="transformers is not installed")
MTJ, SLOW = devices.load("mtj"), pytest.mark.slow
WORDS = ["[PAD]", "[UNK]", "<s>", "</s>", *(f"w{k}" for k in range(296))]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = {"vocab_size": 300, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None, "initializer_range": 0.2}
CLASSES = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
ARCHITECTURES = {
    "BertForSequenceClassification": SMALL | TEXT | CLASSES,
    "RobertaForSequenceClassification": SMALL | TEXT,
    "DistilBertForSequenceClassification": {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 32} | TEXT | CLASSES,
    "GPT2LMHeadModel": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 34} | TEXT,
    "LlamaForCausalLM": SMALL | TEXT | {"num_key_value_heads": 1},
    "T5ForConditionalGeneration": {
        "d_model": 16,
        "d_ff": 32,
        "d_kv": 8,
        "num_layers": 1,
        "num_heads": 2,
        "vocab_size": 300,
    },
    "ViTForImageClassification": SMALL | CLASSES | {"image_size": 16, "patch_size": 8},
    "ResNetForImageClassification": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
}
BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
OTHERS = {
    "BertModel": SMALL | TEXT,
    "Dinov2Model": SMALL | {"image_size": 16, "patch_size": 8},
    "GPT2ForSequenceClassification": ARCHITECTURES["GPT2LMHeadModel"] | CLASSES | {"pad_token_id": None},
    "XLNetForSequenceClassification": {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16} | TEXT | CLASSES,
    "BartForSequenceClassification": BART | TEXT | CLASSES | {"eos_token_id": 3, "decoder_start_token_id": 3},
    "XLMWithLMHeadModel": {"emb_dim": 16, "n_layers": 1, "n_heads": 2, "vocab_size": 300},
    "MixtralForCausalLM": SMALL | TEXT | {"num_key_value_heads": 1, "num_local_experts": 3, "num_experts_per_tok": 1},
    "FalconForCausalLM": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2} | TEXT,
    "MambaForCausalLM": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4} | TEXT,
}


def tiny(name, **changes):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**(ARCHITECTURES | OTHERS)[name] | changes)).eval()


def inputs_for(name, count=24):
    generator = torch.Generator().manual_seed(0)
    if "Image" in name:
        return {"pixel_values": torch.randn(count, 3, 16, 16, generator=generator)}
    mask = (torch.arange(10) < torch.randint(4, 11, (count, 1), generator=generator)).long()
    ids = torch.randint(2, 300, (count, 10), generator=generator) * mask
    return {"input_ids": ids, "attention_mask": mask} | ({"decoder_input_ids": ids} if "T5" in name else {})


@pytest.mark.parametrize(
    "name", [each if "Distil" in each else pytest.param(each, marks=SLOW) for each in ARCHITECTURES]
)
def test_every_matrix_goes_on_arrays_without_a_wrapper_or_a_warning(name, tmp_path):
    model, x = tiny(name), inputs_for(name)
    with warnings.catch_warnings(action="error"), torch.no_grad():
        warnings.filterwarnings("ignore", "these layers stay .*embeddings.cls_token")
        exact = analogbnn.deploy(model, MTJ, Hardware.ideal())
        torch.testing.assert_close(exact(**x).logits, model(**x).logits, rtol=1e-3, atol=1e-4)
        bnn = analogbnn.to_bayesian(model, relative_std=0.02)
        chip = analogbnn.deploy(bnn, MTJ, Hardware(input_scaling="per-read"), x, optimise=True, engine="auto")
    assert all(place == "analog" or "embeddings." in label for label, place in analogbnn.placement(chip).items())
    assert analogbnn.posterior(bnn).keys() <= dict(model.named_parameters()).keys()
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", model)(**x).logits, chip(**x).logits)


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "LlamaForCausalLM"])
def test_generate_uses_its_cache(name):
    model, prompt = tiny(name), torch.tensor([[5, 6, 7]])
    chip = analogbnn.deploy(model, MTJ, Hardware.ideal())
    options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": 8, "do_sample": False}
    assert torch.equal(chip.generate(prompt, **options), model.generate(prompt, **options))
    assert max(array.readout.reads for array in arrays_by_label(chip).values()) == 3 + 7


@pytest.mark.parametrize("optimise", [False, pytest.param(True, marks=SLOW)])
def test_padding_changes_no_range_and_no_score(optimise):
    model, x = tiny("GPT2LMHeadModel"), inputs_for("GPT2")
    model.transformer.wte.weight.data[1] *= torch.arange(16.0)
    other = x | {"input_ids": x["input_ids"].masked_fill(x["attention_mask"] == 0, 1)}
    first, second = (
        analogbnn.study(
            model, each, task=analogbnn.LanguageModelling(), layers="transformer.h", samples=2, optimise=optimise
        )
        for each in (x, other)
    )
    assert first.summary["analog"] == pytest.approx(second.summary["analog"])
    assert first.summary["outputs"]["distance"] == pytest.approx(second.summary["outputs"]["distance"])


def test_a_language_models_scores_are_those_of_the_whole_vocabulary():
    model, x = tiny("LlamaForCausalLM"), inputs_for("Llama")
    same = {"hardware": Hardware(output_noise=None, input_scaling="fixed"), "layers": "model.layers"}
    same["calibration"] = x | {"input_ids": x["input_ids"].flip(1)}
    result = analogbnn.study(model, x, task=analogbnn.LanguageModelling(), samples=2, optimise=False, **same)
    chip, counted = analogbnn.deploy(model, MTJ, **same), x["attention_mask"][:, 1:] == 1
    with torch.no_grad():
        ours, theirs = (each(**x).logits[:, :-1][counted].log_softmax(1) for each in (model, chip))
        loss = model(**x, labels=x["input_ids"].masked_fill(x["attention_mask"] == 0, -100)).loss
    assert result.summary["software"]["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    scores = result.summary["analog"]
    assert scores["top1_agreement"] == pytest.approx(
        (ours.argmax(1) == theirs.argmax(1)).float().mean().item(), abs=0.01
    )
    divergence = nn.functional.kl_div(theirs, ours, reduction="batchmean", log_target=True)
    assert scores["token_kl"] == pytest.approx(divergence.item(), rel=0.01) and divergence > 1e-3


def saved(name, folder, template="$A", **changes):
    tiny(name, **changes).save_pretrained(folder)
    if "Image" in name or "Dino" in name:
        (folder / "preprocessor_config.json").write_text(
            '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
        )
    else:
        from tokenizers import Tokenizer, models, pre_tokenizers, processors

        tokeniser = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "[UNK]"))
        tokeniser.pre_tokenizer = pre_tokenizers.Whitespace()
        marks = [("<s>", 2), ("</s>", 3)]
        tokeniser.post_processor = processors.TemplateProcessing(template, f"{template} $B:1 </s>", marks)
        named = {"pad_token": "[PAD]", "bos_token": "<s>", "eos_token": "</s>"}
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokeniser, **named).save_pretrained(folder)
    return f"hf:{folder}"


def sentences(count):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS[4:], rng.integers(3, 9))) for _ in range(count)]


@pytest.mark.parametrize("posterior", ["none", pytest.param("laplace", marks=SLOW)])
def test_the_command_classifies_a_table(run, tmp_path, capsys, posterior):
    model = saved("DistilBertForSequenceClassification", tmp_path / "model")
    rows = (f"{text}\t{['negative', 'Positive'][k % 2]}\n" for k, text in enumerate(sentences(45)))
    (tmp_path / "dev.tsv").write_text("sentence\tlabel\n" + "".join(rows))
    summary = run("deploy", "--model", model, "--data", tmp_path / "dev.tsv", "--posterior", posterior, "--inputs", 10)
    assert summary["engine"] == "auto" and summary["examples"]["test"] == (23 if posterior == "none" else 30)
    assert {*summary["placement"].values()} == {"analog"} and bool(summary["detection"]) == (posterior == "laplace")
    assert {layer["input_scaling"] for layer in summary["nearest"]["layers"][2:]} == {"per-read"}
    assert "The study will take" in capsys.readouterr().err


def test_the_command_models_a_text(run, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(sentences(60)))
    summary = run("deploy", "--model", saved("GPT2LMHeadModel", tmp_path / "model"), "--data", tmp_path / "text.txt")
    assert summary["analog"]["perplexity"] == pytest.approx(summary["software"]["perplexity"], rel=0.1)
    assert [*summary["placement"].values()].count("analog") == 8
    assert "Continuations" in (tmp_path / "out" / "report.html").read_text() and len(summary["continuations"]) > 1


def loaded(model, path):
    found = find_model(model, Options(posterior="none"))
    return found.build(), found.load(path)


def table(path, header, cells, count=12):
    path.write_text("\n".join([header, *(f"{text},{cells(k)}" for k, text in enumerate(sentences(count)))]))
    return path


def test_each_window_starts_with_the_tokenisers_first_token(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(sentences(60)))
    _, problem = loaded(saved("GPT2LMHeadModel", tmp_path / "model", "<s> $A"), tmp_path / "text.txt")
    ids = problem.data.test.inputs["input_ids"]
    assert (ids[:, 0] == 2).all() and not (ids[:, 1:] == 2).any()


def test_a_long_text_calibrates_on_what_follows_the_tokens_that_are_scored(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(sentences(5000)))
    with pytest.warns(UserWarning, match="tokens are used"):
        _, (_, data) = loaded(saved("GPT2LMHeadModel", tmp_path / "model"), tmp_path / "text.txt")
    scored, typical = ({*map(tuple, each.targets.tolist())} for each in (data.test, data.train))
    assert (len(scored), len(typical)) == (128, 64) and not scored & typical


@pytest.mark.parametrize(
    ("kind", "cells", "score"),
    [
        ("multi_label_classification", lambda k: f"{k % 2},{k // 2 % 2}", lambda scores: scores["nll"]),
        ("regression", lambda k: f"{k / 7},{-k / 9}", lambda scores: scores["rmse"] ** 2),
    ],
)
def test_the_configs_problem_type_chooses_the_task(tmp_path, kind, cells, score):
    model = saved("BertForSequenceClassification", tmp_path / "model", problem_type=kind)
    network, problem = loaded(model, table(tmp_path / "a.csv", "text,negative,positive", cells))
    test = problem.data.test
    ours = problem.task.scores(measure(network, problem.task, test, 0, 1))
    assert score(ours) == pytest.approx(network(**test.inputs, labels=test.targets.float()).loss.item(), rel=1e-3)


def test_an_encoder_decoders_nll_is_its_own_loss(run, tmp_path):
    model = saved("T5ForConditionalGeneration", tmp_path / "model", "$A </s>", decoder_start_token_id=0)
    path = table(tmp_path / "a.csv", "text,target", lambda k: " ".join(WORDS[4 + k : 7 + k + k % 3]))
    network, problem = loaded(model, path)
    x = {name: problem.data.test.inputs[name] for name in ("input_ids", "attention_mask")}
    labels = problem.data.test.targets[:, 1:].contiguous()
    by_command = run("deploy", "--model", model, "--data", path, "--ideal", "--samples", 2)
    by_call = analogbnn.study(network, x | {"labels": labels}, ideal=True, samples=2).summary
    loss = network(**x, labels=labels).loss.item()
    assert [by_command["software"]["nll"], by_call["analog"]["nll"]] == pytest.approx([loss, loss], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "template", "more"),
    [
        ("GPT2ForSequenceClassification", "$A", ()),
        ("XLNetForSequenceClassification", "$A", ()),
        ("BartForSequenceClassification", "$A </s>", ("--posterior", "laplace")),
    ],
)
def test_the_command_takes_classifiers_with_ways_of_their_own(run, tmp_path, name, template, more):
    path = table(tmp_path / "a.csv", "premise,hypothesis,label", lambda k: f"w{5 + k} w9,{k % 2}", 45)
    model = saved(name, tmp_path / "model", template)
    summary = run("deploy", "--model", model, "--data", path, "--ideal", "--samples", 2, "--inputs", 4, *more)
    assert summary["analog"]["nll"] == pytest.approx(summary["software"]["nll"], rel=0.1 if more else 1e-3)


def test_a_model_without_a_head_gives_embeddings(run, tmp_path):
    (tmp_path / "lines.txt").write_text("\n".join(sentences(30)))
    model = saved("BertModel", tmp_path / "model")
    summary = run("deploy", "--model", model, "--data", tmp_path / "lines.txt", "--no-optimise", "--samples", 2)
    assert 0.8 < summary["analog"]["cosine"] < 1 and summary["predictive"]["verdict"]


def test_the_padding_that_the_command_trims_counts_in_no_embedding_read_or_calibration(tmp_path):
    """Two short texts, of which one has padding left after the batch is trimmed."""
    (tmp_path / "lines.txt").write_text("\n".join(" ".join(WORDS[4 : 4 + size]) for size in (1, 3, 8)))
    network, (task, data) = loaded(saved("BertModel", tmp_path / "model"), tmp_path / "lines.txt")
    short = data.test[:2]
    together, alone = (task.draw(network, each.inputs)["outputs"][0] for each in (short, short[:1]))
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)
    work = software_workload(network, short, task, is_stochastic=False)
    assert {layer.reads for layer in work.layers.values()} == {(1 + 3) / 2}
    assert len(without_padding(network(**short.inputs).last_hidden_state, short.inputs)) == 1 + 3


def test_a_model_that_is_not_causal_gets_no_perplexity():
    with pytest.raises(ValueError, match="not causal"):
        analogbnn.study(tiny("XLMWithLMHeadModel"), inputs_for("XLM"), task=analogbnn.LanguageModelling(), ideal=True)


@pytest.mark.parametrize(
    ("name", "analog", "digital"),
    [
        ("MixtralForCausalLM", "experts.down_proj.2", None),
        ("FalconForCausalLM", "query_key_value", None),
        ("MambaForCausalLM", "in_proj", "dt_proj"),
    ],
)
def test_fused_experts_subclasses_and_state_spaces_go_on_arrays(name, analog, digital):
    model, x = tiny(name), inputs_for(name)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        chip = analogbnn.deploy(model, MTJ, Hardware.ideal(), x)
        torch.testing.assert_close(chip(**x).logits, model(**x).logits, rtol=1e-3, atol=1e-4)
    read = [label for label, array in arrays_by_label(chip).items() if array.readout.reads]
    assert any(label.endswith(analog) for label in read)
    assert not any(label.endswith(digital or "?") for label in arrays_by_label(chip))


@pytest.mark.slow
def test_the_command_classifies_images_and_names_a_strange_class(run, refused, tmp_path):
    model, rng = saved("ViTForImageClassification", tmp_path / "model"), np.random.default_rng(0)
    for k in range(12):
        (folder := tmp_path / "images" / ["negative", "1"][k % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(20, 24, 3), dtype=np.uint8)).save(folder / f"{k}.PNG")
    assert run("deploy", "--model", model, "--data", tmp_path / "images")["examples"]["test"] == 6
    folder.rename(folder.with_name("cat"))
    assert "'cat' is none of the model's classes" in refused("deploy", "--model", model, "--data", tmp_path / "images")


def test_pickles_and_a_models_own_code_are_refused(refused, tmp_path):
    name, folder = "BertForSequenceClassification", tmp_path / "model"
    model = saved(name, folder)
    (folder / "model.safetensors").unlink()
    torch.save(tiny(name).state_dict(), folder / "pytorch_model.bin")
    assert "safetensors" in refused("deploy", "--model", model)
    (folder / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "no code of its own" in refused("deploy", "--model", model) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        'sentence\tlabel\n"so good, it is\t1\nnot ; good\t0\n',
        '\ufeffReviews\r\n\r\nid;Label;Text\r\n1;1;"""so good, it is"\r\n;;\r\n2;0;"not ; good"\r\n',
        'words,LABEL,\n"""so good, it is", 1,\nnot ; good,0,\n',
    ],
)
def test_a_table_of_texts_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content.encode())
    assert read_text_table(tmp_path / "table.csv", None, None)[:2] == ([['"so good, it is', "not ; good"]], ["1", "0"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("good film,1\nbad film,0\n", "needs a header"),
        ("text,label\nwell, good,1\n", "line 2 has more cells"),
        ('text,label\n"good,1\nbad,0\n', "quotation marks"),
    ],
)
def test_a_table_that_is_not_clear_is_refused(tmp_path, content, message):
    (tmp_path / "table.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_text_table(tmp_path / "table.csv", None, None)


def test_class_numbers_may_be_written_as_floats():
    labels = ["1.000000000000000000e+00", "0,0", "1E+00", "No"]
    assert class_numbers(labels, {0: "no", 1: "yes"}).tolist() == [1, 0, 1, 0]
    with pytest.raises(ValueError, match="none of the model's classes"):
        class_numbers(["1e+01"], {0: "no", 1: "yes"})
