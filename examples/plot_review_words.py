"""
Which words make a review positive?
===================================

DistilBERT, fine-tuned on film reviews, is explained word by word. Each review is
compared with itself with every word masked. The first run downloads the model, which is
270 MB.
"""

# %%
# Explain a pipeline as it is
# ---------------------------
# As the last line of a notebook's cell, an explanation shows its text with the words
# shaded: orange for the target class, and blue against it.
from transformers import pipeline

from skcig import IGExplainer, plot

reviews = [
    "The acting is superb, but the plot is an unforgivable mess.",
    "A gorgeous, witty film that never drags.",
]
name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
classifier = pipeline("text-classification", name, device="cpu")

explanation = IGExplainer(classifier).fit(reviews).explain(reviews)
explanation[0]

# %%
# For a slide, the same as a figure:
ax = plot.text(explanation[0])

# %%
# From the masked text to the review
# ----------------------------------
# The tokenizer cuts "unforgivable" into pieces, whose credit is added up.
ax = plot.waterfall(explanation[0], max_display=8)

# %%
# The words in order
# ------------------
print(explanation[1].as_input().round(2))
