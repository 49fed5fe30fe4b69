import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss
from sentence_transformers.util import batch_to_device

from tests.apps.tiny import SENTENCES, save_language_model
from tests.apps.watch import watching
from tests.models.compare import assert_outputs_match

pytestmark = pytest.mark.quick


def test_encoding(tmp_path):
    folder = save_language_model(tmp_path, transformers.BertModel)
    model, reference = SentenceTransformer(folder), SentenceTransformer(folder, device="cpu")
    with watching(torch.nn.Linear) as seen:
        embeddings = model.encode(SENTENCES, convert_to_tensor=True)
    expected = reference.encode(SENTENCES, convert_to_tensor=True)
    assert (seen, expected.device.type) == ({("vk", torch.float32)}, "cpu")
    assert_outputs_match(embeddings, expected)
    assert_outputs_match(model.similarity(embeddings, embeddings), reference.similarity(expected, expected))


def test_a_cached_loss_meets_the_same_dropout_twice(tmp_path):
    model, passes = SentenceTransformer(save_language_model(tmp_path, transformers.BertModel)).train(), []
    model.register_forward_hook(lambda module, inputs, output: passes.append(output["sentence_embedding"].tolist()))
    columns = [batch_to_device(model.preprocess(SENTENCES), model.device) for _ in range(2)]
    CachedMultipleNegativesRankingLoss(model)(columns, None).backward()
    assert passes[0] != passes[1]
    assert passes[:2] == passes[2:]
