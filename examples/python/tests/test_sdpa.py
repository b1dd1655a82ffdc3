"""`scaled_dot_product_attention` against PyTorch's."""

import inspect

import pytest

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402

from attn.torch import scaled_dot_product_attention as ours  # noqa: E402

theirs = torch.nn.functional.scaled_dot_product_attention


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + len(shape)))


def run(function, dtype, tensors, **keywords):
    """The output, and the gradient of each tensor that can have one."""
    leaves = [x.to(dtype).detach().requires_grad_() if x.is_floating_point() else x for x in tensors]
    out = function(*leaves, **keywords)
    learned = [x for x in leaves if x.requires_grad]
    grad_out = normal(*out.shape, seed=7).bfloat16().to(out.dtype)
    return [out, *torch.autograd.grad(out, learned, grad_out, allow_unused=True, materialize_grads=True)]


def with_empty_rows(table):
    table[..., 1, :] = False if table.dtype == torch.bool else -torch.inf
    return table


Q, KV = (2, 4, 70, 16), (2, 4, 100, 16)
CASES = {
    "plain": (Q, KV, KV, None, {}),
    "top-left": (Q, KV, KV, None, {"is_causal": True}),
    "top-left, more queries": (KV, Q, Q, None, {"is_causal": True}),
    "top-left, one query": ((2, 4, 1, 16), KV, KV, None, {"is_causal": True}),
    "scale": (Q, KV, (2, 4, 100, 5), None, {"scale": -0.3}),
    "groups": (Q, (2, 2, 100, 16), (2, 2, 100, 16), None, {"enable_gqa": True}),
    "unequal groups": ((2, 12, 5, 8), (2, 2, 9, 8), (2, 3, 9, 8), None, {"enable_gqa": True}),
    "two axes": ((5, 8), (9, 8), (9, 3), normal(5, 9), {}),
    "three axes": ((3, 5, 8), (3, 9, 8), (3, 9, 3), normal(3, 1, 9) > -1, {}),
    "five axes": ((2, 3, 2, 5, 8), (2, 1, 2, 9, 8), (3, 1, 9, 4), normal(3, 1, 5, 9), {}),
    "broadcast query": ((5, 8), (2, 3, 9, 8), (2, 3, 9, 8), None, {}),
    "broadcast keys": (Q, (1, 1, 100, 16), (100, 16), None, {}),
    "boolean mask": (Q, KV, KV, with_empty_rows(normal(2, 1, 70, 100) > 0), {}),
    "float mask": (Q, KV, KV, with_empty_rows(normal(2, 4, 70, 100)), {}),
    "shared float mask": (Q, KV, KV, normal(70, 100), {}),
    "float mask of keys": (Q, KV, KV, normal(2, 1, 1, 100), {}),
    "float mask of one axis": ((5, 8), (9, 8), (9, 3), normal(9), {}),
    "no queries": ((2, 4, 0, 16), KV, KV, None, {}),
    "no keys": (Q, (2, 4, 0, 16), (2, 4, 0, 16), None, {}),
    "no sequences": ((0, 4, 5, 8), (0, 4, 9, 8), (0, 4, 9, 8), None, {}),
    "no heads": ((0, 5, 8), (0, 9, 8), (0, 9, 8), None, {}),
    "no value channels": (Q, KV, (2, 4, 100, 0), None, {}),
    "all dropped": (Q, KV, KV, None, {"dropout_p": 1.0}),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("case", CASES)
def test_means_what_pytorch_means(case, dtype, tolerance):
    *shapes, table, keywords = CASES[case]
    tensors = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)] + [table] * (table is not None)
    expected = run(theirs, torch.float64, tensors, **keywords)
    for got, wanted in zip(run(ours, dtype, tensors, **keywords), expected, strict=True):
        assert got.dtype == dtype
        torch.testing.assert_close(got.double(), wanted, atol=tolerance, rtol=tolerance)


def test_has_pytorchs_signature():
    schema = torch.ops.aten.scaled_dot_product_attention.default._schema.arguments
    parameters = inspect.signature(ours).parameters.values()
    assert [
        (p.name, p.kind == p.KEYWORD_ONLY, None if p.default is p.empty else p.default) for p in parameters
    ] == [(argument.name, argument.kwarg_only, argument.default_value) for argument in schema]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("masking", ["none", "causal", "empty rows", "learned bias"])
def test_error_is_at_most_twice_pytorchs(dtype, masking):
    tensors = [normal(2, heads, 300, 64, seed=seed).to(dtype) for seed, heads in enumerate((8, 2, 2))]
    if masking == "empty rows":
        tensors.append(with_empty_rows(normal(2, 1, 300, 300) > 0))
    if masking == "learned bias":
        tensors.append(normal(1, 8, 300, 300).to(dtype))
    keywords = {"is_causal": masking == "causal", "enable_gqa": True}
    exact = run(theirs, torch.float64, tensors, **keywords)
    results = zip(
        run(ours, dtype, tensors, **keywords), run(theirs, dtype, tensors, **keywords), exact, strict=True
    )
    for got, peer, wanted in results:
        assert (got - wanted).norm() <= 2 * (peer - wanted).norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_strides_change_nothing(dtype):
    q = normal(2, 70, 4, 16).to(dtype).transpose(1, 2)
    k = normal(2, 4, 16, 100).to(dtype).mT
    v = normal(1, 4, 100, 32).to(dtype)[..., ::2].expand(2, -1, -1, -1)
    table = normal(100, 70).to(dtype).T
    dense = run(ours, dtype, [x.contiguous() for x in (q, k, v, table)])
    torch.testing.assert_close(run(ours, dtype, [q, k, v, table]), dense)


def test_tensors_are_not_copied():
    q, k, v = (normal(2, 70, 4, 16, seed=seed).bfloat16().transpose(1, 2) for seed in range(3))
    table = normal(70, 70) > 0
    with torch.profiler.profile() as profile:
        ours(q, k, v, table)
    names = {event.name for event in profile.events()}
    assert "aten::empty_like" in names
    assert not names & {"aten::copy_", "aten::clone", "aten::_to_copy"}


def test_dropout_follows_torchs_generator():
    q, k = normal(1, 2, 200, 8), normal(1, 2, 100, 8, seed=1)
    v = torch.eye(100).expand(1, 2, -1, -1)
    torch.manual_seed(3)
    dropped, *grads = run(ours, torch.float32, [q, k, v], dropout_p=0.25)
    later = ours(q, k, v, dropout_p=0.25)
    torch.manual_seed(3)
    assert torch.equal(ours(q, k, v, dropout_p=0.25), dropped)
    assert not torch.equal(later, dropped)
    kept = dropped != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.01)

    def by_hand(q, k, v):
        return ((q @ k.mT / 8**0.5).softmax(-1) * kept / 0.75) @ v

    torch.testing.assert_close([dropped, *grads], run(by_hand, torch.float32, [q, k, v]))


def test_autocast_casts_as_pytorch_does():
    tensors = [normal(*Q), normal(*KV, seed=1), normal(*KV, seed=2), normal(70, 100)]
    with torch.autocast("cpu", torch.bfloat16):
        got, expected = (run(function, torch.float32, tensors) for function in (ours, theirs))
    assert got[0].dtype == torch.bfloat16
    torch.testing.assert_close(got, expected, atol=0.04, rtol=0.02)


X = normal(2, 4, 5, 8)


@pytest.mark.parametrize(
    ("arguments", "keywords", "kind", "cause"),
    [
        ((X.numpy(), X, X), {}, TypeError, "query is a ndarray"),
        ((X, X.half(), X), {}, TypeError, "k is float16"),
        ((X.int(), X.int(), X.int()), {}, TypeError, "dtype int32"),
        ((X, X.to("meta"), X), {}, ValueError, "k is on meta; expected the CPU"),
        ((X, X, X, torch.ones(5, 5, device="meta")), {}, ValueError, "on meta"),
        ((X.to_sparse(), X, X), {}, TypeError, "sparse"),
        ((X, FakeTensorMode().from_tensor(X), X), {}, TypeError, "k is a FakeTensor"),
        ((X[0, 0, 0], X, X), {}, ValueError, r"query has shape \[8\]"),
        ((X, X[..., :4], X), {}, ValueError, "4"),
        ((X, X[:, :2], X[:, :2]), {}, ValueError, "enable_gqa=True"),
        ((X, X[:, :3], X[:, :3]), {"enable_gqa": True}, ValueError, "divide"),
        ((X, X, X, torch.ones(5, 5).long()), {}, TypeError, "attn_mask has dtype int64"),
        ((X, X, X, torch.ones(5, 6)), {}, ValueError, r"attn_mask has shape \[5, 6\]"),
        ((X, X, X), {"dropout_p": -0.1}, ValueError, "-0.1"),
    ],
)
def test_bad_input_names_its_cause(arguments, keywords, kind, cause):
    with pytest.raises(kind, match=cause):
        ours(*arguments, **keywords)
