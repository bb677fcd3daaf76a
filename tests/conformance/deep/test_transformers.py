import numpy as np
import pandas as pd
import torch

from skcig import IGExplainer
from tests.conformance.deep.modules import state
from tests.conformance.example import Example
from tests.conformance.properties import classifier_of_words
from tests.conformance.walk import walk
from tests.networks import text_pipeline

TEXTS = ["not unkindly good", "a bad film", "good !", "bad", "film , not good"] * 2
CLASSES = ["no", "yes"]


class Words(Example):
    """Each text is its own baseline, with the mask in place of its words."""

    def fit(self, **parameters):
        return IGExplainer(self.model, **self.parameters | parameters).fit(self.X)

    def expected(self, quantity):
        credits, bases = zip(*(self._walk(text, quantity) for text in self.rows))
        credits = pd.DataFrame(credits, columns=self.explanation.feature_names)
        return credits.fillna(0).to_numpy(), bases

    @torch.no_grad()
    def _walk(self, text, quantity):
        tokenizer, model = self.model.tokenizer, self.model.model
        tokens, words = tokenizer(text, return_tensors="pt"), text.split()
        end = model.get_input_embeddings()(tokens["input_ids"])
        start = end.clone()
        start[0, 1:-1] = model.get_input_embeddings().weight[tokenizer.mask_token_id]
        owners = [word or 0 for word in tokens.word_ids()]

        def height(paths, times):
            points = start + torch.tensor(times[:, owners, None]) * (end - start)
            return quantity(model(inputs_embeds=points.float()).logits.softmax(dim=1))

        credit = walk(height, 1, len(words))[0]
        return dict(zip(words, credit)), height(0, np.zeros((1, len(words))))[0]


@classifier_of_words("torch")
def text_classification():
    pipeline = text_pipeline()

    def call(texts, **options):
        answers = pipeline(texts, top_k=None, **options)
        scores = [{s["label"]: s["score"] for s in answer} for answer in answers]
        return pd.DataFrame(scores)[CLASSES].to_numpy()

    return Words(
        *(pipeline, TEXTS, call),
        margin=lambda texts: call(texts, function_to_apply="none"),
        labels=lambda texts: np.array([answer["label"] for answer in pipeline(texts)]),
        classes=CLASSES,
        incomplete=0.005,  # its steps stop at tol
        state=lambda pipeline: state(pipeline.model),
    )
