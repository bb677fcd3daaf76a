"""One attribution a word, beside captum's LayerIntegratedGradients at its 50 steps.

Both start from the same text with its words masked. The errors are the largest over the
texts, against captum with 200 steps.
"""

import time

import numpy as np
import torch
from captum.attr import LayerIntegratedGradients
from sentence_transformers import CrossEncoder, SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from transformers import pipeline

from skcig import IGExplainer

from .harness import Result, relative_error

REVIEWS = [
    "Not bad at all.",
    "A gorgeous, witty film that never drags.",
    "The acting is superb, but the plot is an unforgivable mess.",
    "I wanted to love it, and for an hour I did; then it ran out of ideas.",
]
SHORT = [
    f"{how} {what}."
    for how in ("Great", "Awful", "No", "Too much")
    for what in ("acting", "music", "plot", "fun")
]
PAIRS = [
    ("how many people live in berlin", "Berlin has a population of 3.5 million."),
    ("who wrote hamlet", "Paris is the capital of France."),
    ("what do pandas eat", "Giant pandas feed almost only on bamboo."),
    ("boiling point of water", "Water freezes at zero degrees."),
]


def sentiment():
    """The model as a user has it; its tokenizer and network; and what is explained."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = pipeline("text-classification", name, device="cpu")
    return model, model.tokenizer, model.model, lambda out: out.logits.diff()[:, 0]


def reranker():
    model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    return model, model.tokenizer, model.transformers_model, lambda o: o.logits[:, 0]


def encoder_and_head():
    encoder = SentenceTransformer(
        "sentence-transformers/all-MiniLM-L6-v2", device="cpu"
    )
    model = make_pipeline(FunctionTransformer(encoder.encode), LogisticRegression(C=30))
    model.fit(REVIEWS + SHORT[:8], [1, 1, 0, 0] + [1] * 4 + [0] * 4)
    weights = torch.tensor(model[-1].coef_[0]).float()

    def score(output):
        return torch.nn.functional.normalize(output[0].mean(dim=1)) @ weights

    return model, encoder.tokenizer, encoder.transformers_model, score


def by_captum(tokenizer, network, score, text, n_steps=50):
    tokens = tokenizer(*np.ravel(text).tolist(), return_tensors="pt")
    ids, words = tokens.pop("input_ids"), zip(tokens.sequence_ids(), tokens.word_ids())
    words = [(i, word) for i, word in enumerate(words) if word[1] is not None]
    places, owners = map(list, zip(*words))
    masked = ids.clone()
    masks = tokenizer.mask_token_id, tokenizer.unk_token_id
    masked[0, places] = torch.tensor([masks[side] for side, _ in owners])
    values = LayerIntegratedGradients(
        lambda ids, *rest: score(network(ids, **dict(zip(tokens, rest)))),
        network.get_input_embeddings(),
    ).attribute(
        ids, masked, None, tuple(tokens.values()), n_steps, internal_batch_size=50
    )
    owners = np.unique(owners, axis=0, return_inverse=True)[1]
    return np.bincount(owners, values[0, places].sum(dim=1).detach())


def run():
    torch.set_num_threads(1)
    yield from _compare("DistilBERT, 4 reviews", REVIEWS, *sentiment())
    yield from _compare("MiniLM CrossEncoder, 4 pairs", PAIRS, *reranker())
    yield from _compare("MiniLM and a head, 4 reviews", REVIEWS, *encoder_and_head())
    yield from _compare("MiniLM and a head, 16 short texts", SHORT, *encoder_and_head())


def _compare(workload, texts, model, *parts):
    explainer = IGExplainer(model).fit(texts)
    contenders = {
        "skcig": lambda: explainer.explain(texts).as_input(),
        "captum, 50 steps": lambda: [by_captum(*parts, text) for text in texts],
    }
    exact = [by_captum(*parts, text, n_steps=200) for text in texts]
    for name, call in contenders.items():
        seconds = []
        for _ in range(2):
            start = time.process_time()
            values = call()
            seconds.append(time.process_time() - start)
        errors = map(relative_error, map(np.asarray, values), exact)
        yield Result(workload, name, min(seconds), max(errors))
