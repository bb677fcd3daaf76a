"""Small torch and Hugging Face models, with the same weights in every release."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

TOKENS = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film not un ##kind ##ly , !"


def weights(shape, seed):
    """Numbers between -1 and 1 that look random, and come from no generator."""
    return np.sin(seed * np.arange(1, np.prod(shape) + 1) ** 2.0).reshape(shape)


def fixed(module, scale=1.0):
    for seed, (_, parameter) in enumerate(sorted(module.named_parameters()), start=1):
        values = scale * weights(tuple(parameter.shape), seed)
        parameter.data = torch.tensor(values, dtype=parameter.dtype)
    return module.eval()


def text_pipeline(labels=("no", "yes"), **config):
    vocabulary = {token: i for i, token in enumerate(TOKENS.split())}
    core = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    core.normalizer = normalizers.Lowercase()
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, mask_token="[MASK]", pad_token="[PAD]"
    )
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        id2label=dict(enumerate(labels)),
        **{"max_position_embeddings": 32} | config,
    )
    model = fixed(transformers.BertForSequenceClassification(config))
    return transformers.TextClassificationPipeline(
        model=model, tokenizer=tokenizer, device="cpu"
    )
