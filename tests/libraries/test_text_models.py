"""Pairs, zero-shot labels and sentence-transformers, against a plain integral."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sentence_transformers import CrossEncoder, SentenceTransformer
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from tokenizers import processors
from torch.nn.functional import normalize

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from tests.networks import text_pipeline

PAIR = ("a good film", "not unkindly good !")
PAIR_WORDS = [0, 1, 2, -1, 3, 4, 4, 4, 5, 6]
TEXTS = ["good film", "bad film", "not good", "not bad", "a good !", "unkindly bad"]
LABELS = [1, 0, 0, 1, 1, 0]
NLI = {"contradiction": 0, "neutral": 1, "entailment": 2}


def integral(model, inputs, score, n=400, second=4):
    """By the midpoint rule. Each input is some tokens, and the word of each, or -1.

    That leaves out the first and last token. ``score`` takes an output for each input.
    Words start from the mask, 4; after the first [SEP], from the token ``second``.
    """
    n_words = 1 + max(inputs[0][1])
    shares = ((torch.arange(n) + 0.5) / n)[:, None].repeat(1, n_words).requires_grad_()
    table, outputs = model.get_input_embeddings(), []
    for tokens, words in inputs:
        others = {name: own.repeat(n, 1) for name, own in tokens.items()}
        ids = others.pop("input_ids")
        is_second = (ids[0] == 3).cumsum(dim=0) > 0
        vectors, mask = table(ids), table(torch.where(is_second, second, 4))
        own = torch.cat([shares, torch.ones(n, 1)], dim=1)[:, [-1, *words, -1], None]
        outputs.append(model(inputs_embeds=mask + own * (vectors - mask), **others))
    return torch.autograd.grad(score(*outputs).mean(), shares)[0].sum(dim=0).numpy()


def assert_within(values, exact, share=0.02):
    assert np.linalg.norm(exact) > 1e-4  # there is something to get right
    assert np.linalg.norm(values - exact) <= share * np.linalg.norm(exact)


def with_types(pipeline):
    pipeline.tokenizer.model_input_names = [
        "input_ids",
        "token_type_ids",
        "attention_mask",
    ]
    return pipeline


def saved(folder, labels):
    pipeline = text_pipeline(labels)
    pipeline.model.save_pretrained(folder)
    pipeline.tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return SentenceTransformer(saved(tmp_path_factory.mktemp("encoder"), "ab"))


def test_each_word_of_a_pair_gets_its_credit_and_names_its_side():
    pipeline = with_types(text_pipeline())
    pipeline.tokenizer.unk_token = "[UNK]"
    given = dict(zip(("text", "text_pair"), PAIR))
    row = IGExplainer(pipeline).fit([given]).explain(given)
    assert row.feature_names[[1, 5]].tolist() == ["text: good", "text_pair: good"]
    assert row.as_input().to_numpy().tolist() == row.values.tolist()
    assert row.as_input().index[[1, 5]].tolist() == ["text: good", "text_pair: good"]
    tokens = pipeline.tokenizer(*PAIR, return_tensors="pt")
    inputs = [(tokens, PAIR_WORDS)]
    exact = integral(pipeline.model, inputs, lambda o: o.logits.diff(), second=1)
    assert_within(row.values, exact)
    scores = {s["label"]: s["score"] for s in pipeline(given, top_k=None)}
    assert row.outputs == pytest.approx(logit(scores["yes"]), abs=1e-5)
    empty = {"text": "[MASK] " * 3, "text_pair": "unheard " * 6}
    scores = {s["label"]: s["score"] for s in pipeline(empty, top_k=None)}
    assert row.base_values == pytest.approx(logit(scores["yes"]), abs=1e-5)
    shaded = [s.split(">")[1] for s in row._repr_html_().split('<span title="')[1:]]
    assert shaded == [f"{word}</span" for word in " ".join(PAIR).split()]


def test_pairs_in_any_form():
    explainer, pairs = IGExplainer(text_pipeline()).fit([]), [PAIR, ("bad", "a film")]
    expected = explainer.explain(pairs)
    frame = pd.DataFrame(pairs, columns=["text", "text_pair"])
    for X in (
        np.array(pairs),
        frame.iloc[:, ::-1],
        frame.to_dict("records"),
        frame.to_dict("list"),
        pd.Series(pairs),
        pl.from_pandas(frame),
    ):
        explanation = explainer.explain(X)
        assert_array_equal(explanation.feature_names, expected.feature_names)
        assert_array_equal(explanation.values.toarray(), expected.values.toarray())


def test_a_pair_that_is_cut_loses_the_words_that_the_pipeline_drops():
    with pytest.warns(UserWarning, match="longer than the model's 32 tokens"):
        row = IGExplainer(text_pipeline()).fit([]).explain([("bad " * 30, "a film")])[0]
    assert_array_equal(np.flatnonzero(row.values == 0), [27, 28, 29])


@pytest.mark.parametrize(
    ("multi_label", "output", "score"),
    [
        (False, "auto", lambda z: z[:, 1, 2] - z[:, :, 2].mean(dim=1)),
        (False, "probability", lambda z: z[:, :, 2].softmax(dim=1)[:, 1]),
        (True, "auto", lambda z: z[:, 1, 2] - z[:, 1, 0]),
        (True, "probability", lambda z: (z[:, 1, 2] - z[:, 1, 0]).sigmoid()),
    ],
)
def test_zero_shot_labels_are_the_classes(multi_label, output, score):
    plain = with_types(text_pipeline(NLI, label2id=NLI))
    labels, text = ["good", "not good", "bad film !"], "unkindly bad film"
    options = {"candidate_labels": labels, "hypothesis_template": "a {}"}
    pipeline = transformers.ZeroShotClassificationPipeline(
        model=plain.model, tokenizer=plain.tokenizer, device="cpu", **options
    )
    model = partial(pipeline, multi_label=True) if multi_label else pipeline
    explainer = IGExplainer(model, output=output).fit([text])
    row = explainer.explain(text, target="not good")
    assert explainer.classes_.tolist() == labels
    assert row.feature_names.tolist() == text.split()

    inputs = [
        (
            plain.tokenizer(text, f"a {label}", return_tensors="pt"),
            [0, 0, 0, 1, 2] + [-1] * (2 + len(label.split())),
        )
        for label in labels
    ]
    exact = integral(
        plain.model, inputs, lambda *o: score(torch.stack([z.logits for z in o], 1))
    )
    assert_within(row.values, exact)
    own = model(text)
    assert explainer.explain(text).targets == own["labels"][0]
    if output == "probability":
        assert row.outputs == pytest.approx(
            own["scores"][own["labels"].index(labels[1])]
        )


def test_zero_shot_needs_labels_and_single_texts():
    plain = text_pipeline(NLI, label2id=NLI)
    pipeline = transformers.ZeroShotClassificationPipeline(
        model=plain.model, tokenizer=plain.tokenizer, device="cpu"
    )
    with pytest.raises(ValueError, match="candidate_labels"):
        IGExplainer(pipeline).fit(TEXTS)
    with pytest.raises(ValueError, match="takes texts, each a str"):
        IGExplainer(partial(pipeline, candidate_labels="good, bad")).fit([PAIR])


@pytest.mark.parametrize(
    ("labels", "activation", "name"),
    [
        ("a", torch.nn.Identity(), "score"),
        ("a", torch.nn.Sigmoid(), "log-odds"),
        ("abc", torch.nn.Identity(), "prediction"),
    ],
)
def test_a_cross_encoder(tmp_path, labels, activation, name):
    model = CrossEncoder(saved(tmp_path, labels), activation_fn=activation)
    explainer = IGExplainer(model.predict).fit([PAIR])
    row = pickle.loads(pickle.dumps(explainer)).explain(PAIR)
    own = np.ravel(model.predict([PAIR]))
    tokens = model.tokenizer(*PAIR, return_tensors="pt")
    exact = integral(
        model.transformers_model,
        [(tokens, PAIR_WORDS)],
        lambda o: o.logits[:, own.argmax()],
    )
    assert_within(row.values, exact)
    assert row.output_name == name
    expected = logit(own.max()) if name == "log-odds" else own.max()
    assert row.outputs == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="CrossEncoder takes pairs"):
        explainer.explain("a good film")


def in_torch(steps, x):
    """The scores of a head."""
    tensor = partial(torch.tensor, dtype=torch.float32)
    for step in steps:
        if isinstance(step, StandardScaler):
            x = (x - tensor(step.mean_)) / tensor(step.scale_)
        elif isinstance(step, Normalizer):
            x = normalize(x)
        elif isinstance(step, MLPClassifier):
            (a, b), (c, _) = map(tensor, step.coefs_), map(tensor, step.intercepts_)
            x = torch.relu(x @ a + c) @ b
        else:
            x = x @ tensor(step.coef_.ravel())
    return x


@pytest.mark.parametrize(
    "head",
    [
        [StandardScaler(), LogisticRegression()],
        [Normalizer(), Ridge(alpha=1e-3)],
        [StandardScaler(), MLPClassifier(8, random_state=0)],
    ],
)
def test_a_sentence_encoder_before_a_head(encoder, head):
    model = make_pipeline(FunctionTransformer(encoder.encode), *head).fit(TEXTS, LABELS)
    text = "not unkindly good"
    explainer = pickle.loads(pickle.dumps(IGExplainer(model).fit(TEXTS)))
    row = explainer.explain(["a film", text, "a bad , bad film"])[1]
    inputs = [(encoder.tokenizer(text, return_tensors="pt"), [0, 1, 1, 1, 2])]
    exact = integral(
        encoder.transformers_model, inputs, lambda o: in_torch(head, o[0].mean(dim=1))
    )
    assert_within(row.as_input().to_numpy(), exact)
    if hasattr(model, "predict_proba"):
        own = logit(model.predict_proba([text])[0, 1])
        predicted = explainer.explain(TEXTS, target="predicted").targets
        assert_array_equal(predicted, model.predict(TEXTS))
    else:
        own = model.predict([text])[0]
    assert row.outputs == pytest.approx(own, abs=1e-4)


class Embedder(TransformerMixin, BaseEstimator):
    def __init__(self, encoder):
        self.encoder = encoder

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        options = {"normalize_embeddings": True, "truncate_dim": 6, "prompt": "film , "}
        return self.encoder.encode(list(X), **options)


def test_a_step_of_the_users_own_with_a_prompt_and_shorter_unit_vectors(encoder):
    head = LogisticRegression(C=1e3)
    model = make_pipeline(Embedder(encoder), head).fit(TEXTS, LABELS)
    row = IGExplainer(model).fit(TEXTS).explain("film , bad")
    tokens = encoder.tokenizer("film , film , bad", return_tensors="pt")
    exact = integral(
        encoder.transformers_model,
        [(tokens, [-1, -1, 0, 1, 2])],
        lambda o: in_torch([head], normalize(o[0].mean(dim=1)[:, :6])),
    )
    assert_within(row.values, exact)
    assert_allclose(row.outputs, model.decision_function(["film , bad"])[0], atol=1e-4)


def test_an_encoder_whose_words_cannot_be_followed_is_refused_by_name(encoder):
    def behind(encode, head=LogisticRegression):
        return make_pipeline(FunctionTransformer(encode), head()).fit(TEXTS, LABELS)

    def vote():
        members = [("a", LogisticRegression()), ("b", RandomForestClassifier())]
        return VotingClassifier(members, voting="soft")

    def pooled(texts):
        tokens = encoder.tokenizer(list(texts), padding=True, return_tensors="pt")
        return encoder.transformers_model(**tokens)[0][:, 0].detach().numpy()

    model = behind(encoder.encode)
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), cv=2).fit(TEXTS, LABELS)
    unfitted = make_pipeline(FunctionTransformer(encoder.encode), LogisticRegression())
    censored = behind(lambda X: encoder.encode([x.replace("bad", "a") for x in X]))
    for explainer, message in [
        (CIGExplainer(model), "to a SentenceTransformer"),
        (DFAXExplainer(model), "to a SentenceTransformer"),
        (IGExplainer(unfitted), r"not fitted.* Call its own fit\(texts, y\)"),
        (IGExplainer(calibrated), "to a SentenceTransformer"),
        (IGExplainer(behind(pooled)), "to a BertModel"),
        (IGExplainer(behind(lambda X: encoder.encode(X) ** 3)), "changes its vectors"),
        (IGExplainer(censored), "does not give its network the words of 'bad film'"),
        (
            IGExplainer(behind(encoder.encode, RandomForestClassifier)),
            "RandomForestClassifier after the encoder has no gradient",
        ),
        (IGExplainer(behind(encoder.encode, vote)), "a part that has none"),
    ]:
        with pytest.raises(ValueError, match=message):
            explainer.fit(TEXTS).explain(TEXTS)
    column = np.array(TEXTS, dtype=object)[:, None]
    with pytest.raises(ValueError, match="to a SentenceTransformer"):
        IGExplainer(lambda X: model.predict_proba(X[:, 0])).fit(column)


def test_an_entry_that_is_all_but_zero_may_be_scaled_up(encoder):
    def explained(encoder):
        head = MLPClassifier((8,), "tanh", solver="lbfgs", alpha=1, random_state=0)
        model = make_pipeline(
            FunctionTransformer(encoder.encode), StandardScaler(), head
        )
        return IGExplainer(model.fit(TEXTS, LABELS)).fit([]).explain("not good").values

    faint = copy.deepcopy(encoder)
    norm = faint.transformers_model.encoder.layer[-1].output.LayerNorm
    norm.weight.data[0] *= 2**-30
    norm.bias.data[0] *= 2**-30
    assert_within(explained(faint), explained(encoder))


def test_a_text_column_beside_others_is_still_one_feature(encoder):
    def features(X):
        return np.c_[encoder.encode(X["note"].tolist()), X["size"]]

    X = pd.DataFrame({"note": TEXTS, "size": np.arange(6.0)})
    model = make_pipeline(FunctionTransformer(features), Ridge()).fit(X, LABELS)
    explanation = IGExplainer(model, baseline=X[:1]).fit(X).explain(X[1:2])
    assert explanation.feature_names.tolist() == ["note", "size"]
    assert_allclose(explanation.outputs, model.predict(X[1:2]), atol=1e-5)


def test_the_columns_of_pairs_are_matched_to_those_of_fit():
    frame = pd.DataFrame([PAIR], columns=["query", "passage"])
    explainer = IGExplainer(text_pipeline()).fit(frame)
    turned = explainer.explain(frame[["passage", "query"]])
    expected = explainer.explain(frame)[0].as_input()
    assert turned[0].as_input().equals(expected)
    for other in (
        explainer.for_model(explainer.estimator),
        IGExplainer(explainer.estimator).fit(frame.to_dict("list")),
    ):
        assert other.explain(frame.iloc[:, ::-1])[0].as_input().equals(expected)
    named = frame.set_axis(["text", "text_pair"], axis=1).iloc[:, ::-1]
    other = IGExplainer(explainer.estimator).fit(named)
    assert other.explain(named)[0].as_input().equals(expected)
    row = frame.assign(id=7).iloc[0, ::-1]
    for given in row, row.to_dict():
        assert explainer.explain(given).as_input().equals(expected)
    with pytest.raises(ValueError, match=r"but fit saw \['query', 'passage'\]"):
        explainer.explain(frame.set_axis(["doc", "query"], axis=1))


def test_a_column_of_labels_or_ids_is_no_second_text():
    explainer = IGExplainer(text_pipeline()).fit([])
    ids = [f"r-{i}" for i in range(len(TEXTS))]
    mood = explainer.classes_[0].swapcase()
    for name, label in ("label", "yes"), ("mood", mood), ("key", ids):
        with pytest.raises(ValueError, match=f"'{name}' seems to hold labels"):
            explainer.explain(pd.DataFrame({"text": TEXTS, name: label}))


def test_one_of_a_regressors_outputs_must_be_named():
    pipeline = text_pipeline()
    pipeline.model.config.problem_type = "regression"
    explainer = IGExplainer(pipeline).fit([])
    with pytest.raises(ValueError, match="Name one as target"):
        explainer.explain(TEXTS)
    name = explainer.classes_[0]
    scores = {own["label"]: own["score"] for own in pipeline(TEXTS[0], top_k=None)}
    outputs = explainer.explain(TEXTS[0], target=name).outputs
    assert_allclose(outputs, scores[name], atol=1e-6)


def test_a_selection_does_not_pass_on_the_other_texts_words():
    explanation = (
        IGExplainer(text_pipeline()).fit([]).explain(["good", "bad", "secret"])
    )
    some = explanation[:2]
    assert b"secret" not in pickle.dumps(some) and "secret" not in some._repr_html_()
    stored = pickle.loads(pickle.dumps(some))
    assert stored[1].as_input().equals(explanation[1].as_input())


def test_nor_does_a_selection_of_its_groups():
    both = IGExplainer(text_pipeline()).fit([]).explain(["a good film", "Zqxjkv bad"])
    groups = {"praise": ["a", "good"]}
    for result in both[:1].group(groups), both.group(groups)[0]:
        stored = pickle.dumps(result)
        assert b"Zqxjkv" not in stored
        assert_array_equal(pickle.loads(stored).feature_names, ["praise", "film"])


def test_nor_does_its_mean_or_a_difference():
    both = IGExplainer(text_pipeline()).fit([]).explain(["Zqxjkv bad", "good", "a !"])
    with pytest.warns(UserWarning, match="Compare texts of like lengths"):
        difference = both[1:2] - both[2:]
    for result in both[1:].mean(), both.mean([0, 1, 1]), difference:
        stored = pickle.dumps(result)
        assert b"Zqxjkv" not in stored
        assert_array_equal(pickle.loads(stored).feature_names, ["good", "a", "!"])


def test_a_decoder_whose_only_special_token_is_its_padding():
    tokenizer = text_pipeline().tokenizer
    tokenizer.backend_tokenizer.post_processor = processors.Sequence([])
    tokenizer.pad_token = "[MASK]"
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), n_embd=16, n_layer=1, n_head=2, pad_token_id=4
    )
    model = transformers.GPT2ForSequenceClassification(config).eval()
    pipeline = transformers.pipeline("text-classification", model, tokenizer=tokenizer)
    row = IGExplainer(pipeline).fit([]).explain("a good film")
    shares = ((torch.arange(400) + 0.5) / 400)[:, None].repeat(1, 3).requires_grad_()
    table = model.get_input_embeddings().weight
    words = table[tokenizer("a good film")["input_ids"]]
    logits = model(inputs_embeds=table[4].lerp(words, shares[..., None])).logits
    exact = torch.autograd.grad(logits.diff().mean(), shares)[0].sum(dim=0)
    assert_within(row.values, exact.numpy())


def test_a_search_around_an_encoder_must_be_fitted(encoder):
    model = make_pipeline(FunctionTransformer(encoder.encode), LogisticRegression())
    with pytest.raises(ValueError, match="The GridSearchCV is not fitted"):
        IGExplainer(GridSearchCV(model, {}, cv=2)).fit(TEXTS, LABELS)


def test_sides_that_are_matched_by_label_keep_their_labels():
    texts = pd.Series(TEXTS[:2])
    sides = {"text": texts[::-1], "text_pair": texts}
    explanation = IGExplainer(text_pipeline()).fit([]).explain(sides)
    for label, document in zip(explanation.to_frame().index, explanation.documents):
        assert document == f"{texts[label]}\n{texts[label]}"
