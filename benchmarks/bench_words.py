"""One attribution a word from DistilBERT, beside captum's LayerIntegratedGradients.

Both explain the log-odds of a positive review, from the same text with its words
masked. The errors are against captum with 300 steps.
"""

import time
from functools import partial

import numpy as np
import torch
from captum.attr import LayerIntegratedGradients
from transformers import pipeline

from skcig import IGExplainer

from .harness import Result, relative_error

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = [
    "Not bad at all.",
    "A gorgeous, witty film that never drags.",
    "The acting is superb, but the plot is an unforgivable mess.",
    "I wanted to love it, and for an hour I did; then it ran out of ideas.",
]


def by_captum(classifier, text, n_steps=50):
    model, tokenizer = classifier.model, classifier.tokenizer
    encoding = tokenizer(text, return_tensors="pt")
    ids, words = encoding["input_ids"], encoding.word_ids()[1:-1]
    masked = ids.clone()
    masked[0, 1:-1] = tokenizer.mask_token_id
    method = LayerIntegratedGradients(
        lambda ids: model(ids).logits.diff()[:, 0], model.get_input_embeddings()
    )
    values = method.attribute(ids, masked, n_steps=n_steps, internal_batch_size=50)
    return np.bincount(words, values[0, 1:-1].sum(dim=1).detach())


def run():
    torch.set_num_threads(1)
    classifier = pipeline("text-classification", MODEL, device="cpu")
    explainer = IGExplainer(classifier).fit(REVIEWS)
    contenders = {
        "skcig": lambda text: explainer.explain(text).values,
        "captum, 50 steps": partial(by_captum, classifier),
    }
    for call in contenders.values():
        call("Warm.")
    for text in REVIEWS:
        exact = by_captum(classifier, text, n_steps=300)
        for name, call in contenders.items():
            yield _timed(f"DistilBERT, {len(exact)} words", name, call, text, exact)


def _timed(workload, name, call, text, exact):
    seconds = []
    for _ in range(3):
        start = time.process_time()
        values = call(text)
        seconds.append(time.process_time() - start)
    return Result(workload, name, min(seconds), relative_error(values, exact))
