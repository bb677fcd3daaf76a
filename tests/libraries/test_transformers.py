"""Hugging Face pipelines, with tiny models that are built here."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from captum.attr import IntegratedGradients, LayerIntegratedGradients
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from tokenizers import Tokenizer, models, pre_tokenizers

from skcig import CIGExplainer, Explanation, IGExplainer
from tests.networks import text_pipeline

TEXT = "Not good, not unkindly good!"
WORDS = ["Not", "good", ",", "not", "unkindly", "good", "!"]


def by_captum(pipeline, text, score=lambda logits: logits[:, 1] - logits[:, 0]):
    encoding = pipeline.tokenizer(text, return_tensors="pt")
    ids, model = encoding["input_ids"], pipeline.model
    masked = ids.clone()
    masked[0, 1:-1] = pipeline.tokenizer.mask_token_id
    values = LayerIntegratedGradients(
        lambda ids: score(model(ids).logits), model.get_input_embeddings()
    ).attribute(ids, masked, n_steps=200)
    return np.bincount(encoding.word_ids()[1:-1], values[0, 1:-1].sum(dim=1).detach())


def assert_within(values, exact, share=0.01):
    assert np.linalg.norm(values - exact) <= share * np.linalg.norm(exact)


def assert_same_words(actual, desired):
    pd.testing.assert_series_equal(actual, desired, rtol=0, atol=1e-5)


@pytest.fixture(scope="module")
def pipeline():
    return text_pipeline()


@pytest.fixture(scope="module")
def explainer(pipeline):
    return IGExplainer(pipeline).fit([TEXT])


@pytest.mark.parametrize("n_steps", [None, 100])
def test_each_word_gets_captums_credit_for_its_tokens(pipeline, n_steps):
    row = IGExplainer(pipeline, n_steps=n_steps).fit([TEXT]).explain(TEXT)
    assert row.as_input().index.tolist() == WORDS
    assert row.feature_names[5] == "good (2)"
    assert_within(row.values, by_captum(pipeline, TEXT))
    scores = {s["label"]: s["score"] for s in pipeline(TEXT, top_k=None)}
    assert (row.targets, row.output_name) == ("yes", "log-odds")
    assert row.outputs == pytest.approx(logit(scores["yes"]), abs=1e-5)


@pytest.mark.parametrize(
    ("config", "output", "score"),
    [
        ({}, "auto", lambda z: z[:, 2] - z.mean(dim=1)),
        ({}, "margin", lambda z: z[:, 2]),
        ({}, "probability", lambda z: z.softmax(dim=1)[:, 2]),
        (
            {"problem_type": "multi_label_classification"},
            "probability",
            lambda z: z[:, 2].sigmoid(),
        ),
    ],
)
def test_outputs_of_three_labels(config, output, score):
    pipeline = text_pipeline("abc", **config)
    explainer = IGExplainer(pipeline, output=output).fit([TEXT])
    values = explainer.explain(TEXT, target="c").values
    assert_within(values, by_captum(pipeline, TEXT, score))
    assert explainer.explain(TEXT).targets == pipeline(TEXT)[0]["label"]


def test_the_pipelines_own_link_is_the_one_explained(pipeline):
    sigmoids = transformers.TextClassificationPipeline(
        model=pipeline.model,
        tokenizer=pipeline.tokenizer,
        device="cpu",
        function_to_apply="sigmoid",
    )
    row = IGExplainer(sigmoids, output="probability").fit([TEXT]).explain(TEXT)
    scores = {s["label"]: s["score"] for s in sigmoids(TEXT, top_k=None)}
    assert row.outputs == pytest.approx(scores["yes"])
    assert_within(row.values, by_captum(pipeline, TEXT, lambda z: z[:, 1].sigmoid()))


def test_a_decoder_that_reads_the_text_too_credits_the_same_words(pipeline):
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 8}.items()
    }
    config = transformers.BartConfig(
        vocab_size=16, d_model=8, eos_token_id=3, pad_token_id=0, init_std=0.3, **sizes
    )
    torch.manual_seed(0)
    model = transformers.BartForSequenceClassification(config).eval()
    bart = transformers.TextClassificationPipeline(
        model=model, tokenizer=pipeline.tokenizer, device="cpu"
    )
    row = (
        IGExplainer(bart, output="margin", target="LABEL_0")
        .fit([TEXT])
        .explain("a bad film")
    )

    def score(vectors):
        shifted = torch.cat(
            [table(torch.tensor([[2]] * len(vectors))), vectors[:, :-1]], 1
        )
        states = model.model(inputs_embeds=vectors, decoder_inputs_embeds=shifted)[0]
        return model.classification_head(states[:, -1])[:, 0]

    table = model.get_input_embeddings()
    ends = table(torch.tensor([[[2, 5, 7, 8, 3]], [[2, 4, 4, 4, 3]]])).detach()
    exact = IntegratedGradients(score).attribute(*ends, n_steps=200)
    assert_within(row.values, exact[0, 1:-1].sum(dim=1).detach().numpy())


def test_texts_of_any_length_are_explained_as_they_are_alone(explainer):
    texts = ["good film", "", TEXT, "a unkindly", "bad ! a film", "film bad"]
    explanation = explainer.explain(texts)
    for text, words in zip(texts, explanation.as_input()):
        assert_same_words(words, explainer.explain(text).as_input())
    assert explanation[2].as_input().index.tolist() == WORDS
    good = [explanation[i]["good"].values[0] for i in (0, 2)]
    assert explanation.importance()["good"] == pytest.approx(np.abs(good).sum() / 6)
    assert explanation.mean().values.sum() == pytest.approx(
        explanation.values.sum() / 6
    )


def test_texts_of_one_length_share_their_batches():
    own, sizes = text_pipeline(), []
    explainer = IGExplainer(own).fit([TEXT])
    own.model.classifier.register_forward_hook(lambda *call: sizes.append(len(call[2])))
    explainer.explain(["good film", "bad film", "not good", "a film"])
    assert max(sizes) >= 4 * 9


@pytest.mark.parametrize("tol", [0.1, 0.001])
def test_tol_bounds_the_error(pipeline, tol):
    row = IGExplainer(pipeline, tol=tol).fit([TEXT]).explain(TEXT)
    assert_within(row.values, by_captum(pipeline, TEXT), tol)


def test_only_texts_that_are_masked_alike_subtract(explainer):
    retrained, other = text_pipeline(), text_pipeline()
    retrained.model.classifier.weight.data *= 2
    row = explainer.explain(TEXT)
    difference = IGExplainer(retrained).fit([]).explain(TEXT) - row
    assert_within(difference.values, row.values)

    other.tokenizer.mask_token = "[UNK]"
    with pytest.raises(ValueError, match="different baselines"):
        IGExplainer(other).fit([]).explain(TEXT) - row
    with pytest.raises(ValueError, match="another tokenizer or mask token"):
        explainer.for_model(other)


def test_explanations_of_different_words_are_joined(explainer):
    parts = [explainer.explain(X) for X in ("good film", [], ["bad", TEXT])]
    whole = explainer.explain(["good film", "bad", TEXT])
    for joined, words in zip(
        Explanation.concat(parts).as_input(), whole.as_input(), strict=True
    ):
        assert_same_words(joined, words)


def test_a_long_text_is_cut_with_a_warning(pipeline, explainer):
    with pytest.warns(UserWarning, match="longer than the model's 32 tokens"):
        row = explainer.explain("good bad " * 22)
    assert_within(row.values[:30], by_captum(pipeline, "good bad " * 15))
    assert_array_equal(row.values[30:], np.zeros(14))


def test_a_probability_of_a_text_too_long_for_one_batch():
    pipeline = text_pipeline(max_position_embeddings=128)
    text = "not good , bad film " * 25
    row = IGExplainer(pipeline, output="probability").fit([TEXT]).explain(text)
    exact = by_captum(pipeline, text, lambda z: z.softmax(dim=1)[:, 1])
    assert_within(row.values, exact)


def test_the_view_shades_each_use_of_a_word_by_its_own_credit(explainer):
    row = explainer.explain("good < good")
    shaded = row._repr_html_().split('<span title="')[1:]
    titles = [float(s.split('"')[0].replace("−", "-")) for s in shaded]
    assert [s.split(">")[1] for s in shaded] == [
        f"{word}</span" for word in ("good", "&lt;", "good")
    ]
    assert_allclose(titles, row.values, atol=0.01 * np.abs(row.values).max())


def test_pickles_keep_their_words(explainer):
    twin = pickle.loads(pickle.dumps(explainer))
    explanation = pickle.loads(pickle.dumps(twin.explain(["bad", TEXT])))
    assert explanation[1].as_input().equals(explainer.explain(TEXT).as_input())


def test_the_module_is_left_as_it_was(explainer):
    pipeline = text_pipeline()
    pipeline.model.train()
    with torch.inference_mode():
        row = IGExplainer(pipeline).fit([TEXT]).explain(TEXT)
    assert_array_equal(row.values, explainer.explain(TEXT).values)
    assert all(module.training for module in pipeline.model.modules())
    assert all(p.grad is None for p in pipeline.model.parameters())


def test_a_model_without_a_gradient_is_refused_and_left_as_it_was():
    pipeline = text_pipeline()
    pipeline.model.train().classifier.register_forward_pre_hook(
        lambda _, x: x[0].detach()
    )
    with pytest.raises(ValueError, match="ordinary torch model"):
        IGExplainer(pipeline).fit([TEXT]).explain(TEXT)
    assert all(module.training for module in pipeline.model.modules())


def test_refusals_say_what_to_do(pipeline, explainer):
    with pytest.raises(ValueError, match=r"Use IGExplainer\(pipeline\)"):
        CIGExplainer(pipeline).fit([TEXT])
    with pytest.raises(ValueError, match="baseline must be one of"):
        IGExplainer(pipeline, baseline="mean").fit([TEXT])
    with pytest.raises(ValueError, match="needs a pipeline of texts"):
        IGExplainer(np.sum, baseline="mask").fit(np.eye(2))
    for call in (
        lambda: explainer.transform([TEXT]),
        lambda: explainer.explain_change("good", "bad"),
        lambda: explainer.explain_loss([TEXT], ["yes"]),
        lambda: explainer.explain_interactions(TEXT),
    ):
        with pytest.raises(ValueError, match="Call explain"):
            call()
    with pytest.raises(TypeError, match="FeatureExtractionPipeline cannot be"):
        IGExplainer(like(pipeline, transformers.FeatureExtractionPipeline)).fit([TEXT])
    with pytest.raises(ValueError, match="each a str"):
        explainer.explain([[1, 2]])
    with (
        pytest.warns(UserWarning, match="do not add up"),
        pytest.warns(UserWarning, match="are approximate"),
    ):
        IGExplainer(pipeline, n_steps=1).fit([TEXT]).explain(TEXT)


def like(pipeline, cls=transformers.TextClassificationPipeline, **options):
    return cls(
        model=pipeline.model, tokenizer=pipeline.tokenizer, device="cpu", **options
    )


class Tempered(transformers.TextClassificationPipeline):
    def postprocess(self, outputs, **options):
        return super().postprocess({"logits": outputs["logits"] / 3}, **options)


class Censored(transformers.TextClassificationPipeline):
    def __call__(self, text, **options):
        return super().__call__(text.replace("bad", "good"), **options)


class Contrary(transformers.TextClassificationPipeline):
    def _forward(self, inputs):
        sign = -1 if inputs["input_ids"].shape[1] > 8 else 1
        return {"logits": sign * super()._forward(inputs)["logits"]}


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (transformers.TextClassificationPipeline, {"add_special_tokens": False}),
        (Tempered, {}),
    ],
)
def test_outputs_are_those_of_the_pipelines_own_call(pipeline, cls, options):
    own = like(pipeline, cls, **options)
    row = IGExplainer(own).fit([TEXT]).explain(TEXT)
    assert own.call_count == 0
    scores = {s["label"]: s["score"] for s in own(TEXT, top_k=None)}
    assert row.outputs == pytest.approx(logit(scores["yes"]), abs=1e-5)
    assert abs(row.residuals) < 0.01 * np.abs(row.values).sum()


@pytest.mark.parametrize("cls", [Contrary, Censored])
def test_a_pipeline_that_fails_the_gate_is_refused(pipeline, cls):
    explainer = IGExplainer(like(pipeline, cls)).fit([TEXT])
    with pytest.raises(ValueError, match=r"a plain pipeline"):
        explainer.explain("not a bad , not a bad film")


def other_pipeline(pipeline, family, tokenizer=None, **config):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    if family != "xlnet":
        sizes |= {"intermediate_size": 16, "max_position_embeddings": 16}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=16, pad_token_id=0, initializer_range=0.5, **sizes | config
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    return transformers.TextClassificationPipeline(
        model=model, tokenizer=tokenizer or pipeline.tokenizer, device="cpu"
    )


def log_odds(pipeline, text):
    scores = {s["label"]: s["score"] for s in pipeline(text, top_k=None)}
    return np.log(scores["LABEL_1"] / scores["LABEL_0"])


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("longformer", {"attention_window": 4}),
        ("xlnet", {"d_head": 4, "d_inner": 16}),
    ],
)
def test_a_model_that_pads_or_transposes_its_tokens(pipeline, family, config):
    own, text = other_pipeline(pipeline, family, **config), "not a unkindly film !"
    row = IGExplainer(own).fit([text]).explain(text)
    tokens = own.tokenizer(text, return_tensors="pt")
    ids = tokens["input_ids"].repeat(2, 1)
    ids[1, 1:-1] = own.tokenizer.mask_token_id

    def score(vectors):
        mask = torch.ones(vectors.shape[:2], dtype=torch.long)
        options = {"attention_mask": mask}
        if family == "longformer":
            options["global_attention_mask"] = mask * (torch.arange(9) == 0)
        return own.model(inputs_embeds=vectors, **options).logits.diff()[:, 0]

    ends = own.model.get_input_embeddings()(ids).detach()[:, None]
    exact = IntegratedGradients(score).attribute(*ends, n_steps=100).detach()
    assert_within(
        row.values, np.bincount(tokens.word_ids()[1:-1], exact[0, 1:-1].sum(1))
    )
    assert row.outputs == pytest.approx(log_odds(own, text), abs=1e-4)


def test_a_block_that_drops_the_masks_vector_starts_from_the_masked_text(pipeline):
    own = other_pipeline(pipeline, "esm", token_dropout=True, mask_token_id=4)
    row = IGExplainer(own).fit([TEXT]).explain("a bad film")
    assert row.outputs == pytest.approx(log_odds(own, "a bad film"), abs=1e-4)
    assert row.base_values == pytest.approx(log_odds(own, "[MASK] " * 3), abs=1e-4)
    assert not own.model.esm.embeddings._forward_hooks

    ids = torch.tensor([[[2, 5, 7, 8, 3]], [[2, 4, 4, 4, 3]]])
    exact = LayerIntegratedGradients(
        lambda ids: own.model(ids).logits.diff()[:, 0], own.model.esm.embeddings
    ).attribute(*ids, n_steps=100)
    exact = exact[0].sum(dim=1).detach().numpy()
    assert_within(row.values, exact[1:-1] + (exact[0] + exact[-1]) / 3)


DEBERTA_V3 = {
    "relative_attention": True,
    "position_biased_input": False,
    "position_buckets": 8,
    "pos_att_type": ["p2c", "c2p"],
    "pooler_hidden_size": 8,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("family", "config", "limit"),
    [
        ("deberta-v2", DEBERTA_V3, None),
        ("llama", {}, None),
        ("esm", {"position_embedding_type": "rotary"}, None),
        ("deberta-v2", {"pooler_hidden_size": 8}, 16),
        ("gpt2", {}, 16),
        ("gptj", {"rotary_dim": 2}, 16),
        ("roberta", {}, 15),
    ],
)
def test_text_is_cut_only_by_a_table_of_positions(pipeline, family, config, limit):
    own, text = other_pipeline(pipeline, family, **config), "not good bad film " * 5
    explainer = IGExplainer(own).fit(["good"])
    if limit is None:
        row = explainer.explain(text)
    else:
        with pytest.warns(UserWarning, match=f"the model's {limit} tokens"):
            row = explainer.explain(text)
        text = " ".join(text.split()[: limit - 2])
    assert row.outputs == pytest.approx(log_odds(own, text), abs=1e-4)
    assert np.count_nonzero(row.values) == len(text.split())


def test_a_tokenizer_that_takes_a_text_for_one_word_is_split_at_spaces(pipeline):
    pieces = ["<pad>", "<unk>", "▁not", "▁go", "od", "▁film", "▁", "7"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=1))
    core.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>"
    )
    own = other_pipeline(pipeline, "llama", tokenizer)
    explainer = IGExplainer(own).fit(["not"])
    words = explainer.explain("7 not  good 77").as_input()
    assert words.index.tolist() == ["7", "not", "good", "77"]

    words = explainer.explain("not good film").as_input()
    assert words.index.tolist() == ["not", "good", "film"]
    exact = LayerIntegratedGradients(
        lambda ids: own.model(ids).logits.diff()[:, 0], own.model.get_input_embeddings()
    ).attribute(torch.tensor([[2, 3, 4, 5]]), torch.ones(1, 4).long(), n_steps=200)
    assert_within(words.values, np.bincount([0, 1, 1, 2], exact[0].sum(1).detach()))


def test_bfloat16_takes_a_bounded_number_of_steps(explainer):
    own, sizes = text_pipeline(), []
    own.model.bfloat16().classifier.register_forward_hook(
        lambda _, __, logits: sizes.append(len(logits))
    )
    row = IGExplainer(own).fit([TEXT]).explain(TEXT)
    assert_within(row.values, explainer.explain(TEXT).values, 0.02)
    assert sum(sizes) < 100


def test_a_group_that_leaves_out_a_words_later_uses_says_so(explainer):
    explanation = explainer.explain("good film good")
    with pytest.warns(UserWarning, match=r"good \(2\)'\] are left out"):
        explanation.group({"praise": ["good"]})
    whole = explanation.group({"praise": ["good", "good (2)"]})
    assert_allclose(whole["praise"].values, explanation.as_input()["good"].sum())


def test_labels_that_are_swapped_after_fit_make_the_explainer_stale():
    own = pickle.loads(pickle.dumps(text_pipeline()))
    explainer, config = IGExplainer(own).fit([TEXT]), own.model.config
    config.id2label = dict(enumerate([*config.id2label.values()][::-1]))
    with pytest.raises(ValueError, match="stale"):
        explainer.explain(TEXT)


def test_a_separator_in_a_text_stays_in_its_baseline():
    own = text_pipeline(labels=("LABEL_0", "LABEL_1"))
    own.tokenizer.add_special_tokens({"sep_token": "[SEP]"})
    row = IGExplainer(own).fit([TEXT]).explain("good [SEP] film")
    assert row["[SEP]"].values == 0
    assert_allclose(row.base_values, log_odds(own, "[MASK] [SEP] [MASK]"), atol=1e-5)


def test_pairs_are_matched_by_name_in_named_tuples_and_doubted_if_fit_saw_none(
    pipeline,
):
    pairs = pd.DataFrame({"question": ["good film"], "answer": ["bad"]})
    explainer = IGExplainer(pipeline).fit(pairs)
    swapped = list(pairs.iloc[:, ::-1].itertuples(index=False))
    assert explainer.explain(swapped).outputs == explainer.explain(pairs).outputs
    with pytest.warns(UserWarning, match="read as a pair of texts, though fit"):
        explainer.fit(pairs["answer"]).explain(pairs)


def test_the_means_of_texts_with_different_words_subtract(explainer):
    both = explainer.explain(["good film", "bad film"])
    difference = both[:1].mean() - both[1:].mean()
    frame = both.to_frame().sparse.to_dense()[list(difference.feature_names)]
    assert_allclose(difference.values, frame.iloc[0] - frame.iloc[1])
