"""Models of transformers with `attn_implementation="attn"`, against their eager attention."""

import copy

import pytest

import attn

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
attn.torch.register()

SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
DECODER = SMALL | {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32, "initializer_range": 0.2}
DECODERS = {
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": 4},
    "gemma2": DECODER | {"sliding_window": 4, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 4},
    "gpt_oss": DECODER | {"sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 1},
    "gpt2": SMALL | {"initializer_range": 0.2, "scale_attn_by_inverse_layer_idx": True},
}
IDS = torch.randint(3, 50, (2, 12), generator=torch.Generator().manual_seed(0))


def twins(name, settings, kind=transformers.AutoModelForCausalLM):
    """Random models with the same weights: ours, and the eager one."""
    config = transformers.AutoConfig.for_model(name, **settings)
    models = []
    for implementation in ("attn", "eager"):
        torch.manual_seed(0)
        models.append(kind.from_config(copy.deepcopy(config), attn_implementation=implementation).eval())
    return models


def padding(side, tokens=12):
    real = torch.ones(2, tokens, dtype=torch.long)
    if side != "none":
        real[1, slice(0, 5) if side == "left" else slice(-5, None)] = 0
    return real


def nodes_in(node, seen):
    if node is not None and node not in seen:
        seen.add(node)
        for earlier, _ in node.next_functions:
            nodes_in(earlier, seen)
    return seen


def check_training_step(models, ids, real, **more):
    """Logits at the real tokens, and every parameter's gradient."""
    steps = []
    for model in models:
        logits = model(input_ids=ids, attention_mask=real, **more).logits
        logits, targets = (logits, ids) if real is None else (logits[real == 1], ids[real == 1])
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), targets.flatten())
        steps.append((logits, torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)))
    (logits, gradients), (eager_logits, eager_gradients) = steps
    assert any(node.name() == "_AttendBackward" for node in nodes_in(logits.grad_fn, set()))
    assert (logits - eager_logits).abs().max() < 1e-3
    largest = max(gradient.norm() for gradient in eager_gradients)
    for got, expected in zip(gradients, eager_gradients, strict=True):
        # A bias on the keys has no gradient but for rounding.
        assert (got - expected).norm() <= 1e-4 * expected.norm() + 1e-6 * largest


@pytest.mark.parametrize("side", ["none", "left", "right"])
@pytest.mark.parametrize("name", DECODERS)
def test_decoder(name, side):
    check_training_step(twins(name, DECODERS[name]), IDS, padding(side))


@pytest.mark.parametrize("side", ["none", "right"])
def test_encoder(side):
    settings = SMALL | {"intermediate_size": 32, "initializer_range": 0.2}
    check_training_step(twins("bert", settings, transformers.AutoModelForMaskedLM), IDS, padding(side))


@pytest.mark.parametrize("side", ["none", "right"])
def test_t5_with_its_learned_bias_and_cross_attention(side):
    settings = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 4}
    models = twins("t5", settings, transformers.AutoModelForSeq2SeqLM)
    check_training_step(models, IDS, padding(side), decoder_input_ids=IDS.flip(1))


def test_packed_sequences():
    positions = torch.cat([torch.arange(5), torch.arange(7)])[None]
    check_training_step(twins("llama", DECODER), IDS[:1], None, position_ids=positions, use_cache=False)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("side", ["none", "left"])
@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss"])
def test_generation(name, side, cache):
    settings = {
        "max_new_tokens": 6,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    got, expected = (
        model.generate(IDS, attention_mask=padding(side), cache_implementation=cache, **settings)
        for model in twins(name, DECODERS[name])
    )
    torch.testing.assert_close(got.logits, expected.logits, atol=1e-3, rtol=0)


def test_dropout_acts_in_training_alone():
    model, _ = twins("llama", DECODER | {"attention_dropout": 0.5})
    assert torch.equal(model(IDS).logits, model(IDS).logits)
    assert not torch.equal(model.train()(IDS).logits, model(IDS).logits)


def test_what_attn_cannot_honour_is_refused():
    bloom, _ = twins("bloom", SMALL)
    with pytest.raises(ValueError, match="BloomConfig have attention code of their own"):
        bloom(IDS)
    llama, _ = twins("llama", DECODER)
    with pytest.raises(ValueError, match="passes indices"):
        llama(IDS, indices=IDS)
    with pytest.raises(ValueError, match="cu_seq_lens_q and no mask"):
        llama(IDS[:1], cu_seq_lens_q=torch.tensor([0, 5, 12]))


@pytest.fixture(scope="module")
def published():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        return transformers.AutoTokenizer.from_pretrained(name), [
            transformers.AutoModelForCausalLM.from_pretrained(
                name, attn_implementation=kind, dtype=torch.float32
            )
            for kind in ("attn", "eager")
        ]
    except OSError as error:
        pytest.skip(f"{name} is out of reach: {error}")


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_published_model(published, side):
    tokenizer, models = published
    texts = [
        "A key that no query sees gets no weight, and so no gradient either. " * 7,
        "Padding is not text.",
    ]
    batch = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
    check_training_step(models, batch.input_ids, batch.attention_mask)
