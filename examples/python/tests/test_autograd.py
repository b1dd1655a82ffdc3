"""`attn.torch.attend` in autograd, and beside PyTorch's threads."""

import subprocess
import sys

import pytest

import attn
from attn import mask, position, score

torch = pytest.importorskip("torch")


def leaves(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype, requires_grad=True) for shape in shapes]


def test_gradcheck_through_every_slot():
    def attend(q, k, v, bias, sinks):
        spec = attn.spec().position(position.Rope(4), position.Alibi(4)).mask(mask.Window(4))
        spec = spec.score(score.SoftCap(2)).score(score.Bias(bias)).score(score.Sinks(sinks))
        return tuple(attn.torch.attend(spec.dropout(0.2, seed=5), q, k, v))

    assert torch.autograd.gradcheck(attend, leaves((2, 4, 3, 6), (2, 2, 5, 6), (2, 2, 5, 3), (4, 1, 5), (4,)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_t5_table_learns_as_in_transformers(dtype):
    t5 = pytest.importorskip("transformers.models.t5.modeling_t5")
    inputs = q, k, v, table = leaves((1, 2, 150, 8), (1, 2, 150, 8), (1, 2, 150, 8), (32, 2), dtype=dtype)
    spec = attn.spec().position(position.T5Bias(table))
    buckets = t5.T5Attention._relative_position_bucket(torch.arange(150) - torch.arange(150)[:, None])
    for _ in range(2):  # the spec must see the table's new values
        logits = q @ k.mT / 8**0.5 + table[buckets].permute(2, 0, 1)
        results = [attn.torch.attend(spec, q, k, v), (logits.softmax(-1) @ v, logits.logsumexp(-1))]
        got, expected = (
            torch.autograd.grad(out.square().sum() + lse.sin().sum(), inputs) for out, lse in results
        )
        torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)
        with torch.no_grad():
            table -= 0.01 * got[3]


def test_lse_alone_has_gradients():
    q, k = leaves((1, 2, 5, 4), (1, 2, 7, 4))
    got = torch.autograd.grad(attn.torch.attend(attn.spec(), q, k, k).lse.sum(), (q, k))
    torch.testing.assert_close(got, torch.autograd.grad((q @ k.mT / 2).logsumexp(-1).sum(), (q, k)))


def test_a_second_derivative_is_refused():
    (x,) = leaves((1, 1, 3, 4))
    (gradient,) = torch.autograd.grad(attn.torch.attend(attn.spec(), x, x, x).out.sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (gradient.square().sum() + x.sum()).backward()


def test_a_mask_that_changes_before_backward_is_refused():
    (x,) = leaves((1, 1, 3, 4))
    table = torch.ones(3, 3, dtype=torch.bool)
    out = attn.torch.scaled_dot_product_attention(x, x, x, table)
    table[0, 1] = False
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_calls_outside_autograd_never_drop_a_graph_silently():
    (x,) = leaves((1, 1, 3, 4))
    with pytest.raises(ValueError, match=r"attn\.torch\.attend"):
        attn.attend(attn.spec(), x, x, x)
    with torch.no_grad():
        torch.testing.assert_close(attn.attend(attn.spec(), x, x, x).out, (x @ x.mT / 2).softmax(-1) @ x)


@pytest.mark.parametrize("wrapper", ["checkpoint", "reentrant checkpoint", "compile"])
def test_wrappers_give_the_same_gradients(wrapper):
    from torch.utils.checkpoint import checkpoint

    def layer(x, bias):
        return attn.torch.scaled_dot_product_attention(2 * x, x, x, 3 * bias, dropout_p=0.3).sin()

    def gradients(function):
        inputs = leaves((1, 2, 20, 4), (20, 20), dtype=torch.float32)
        torch.manual_seed(1)
        function(*inputs).sum().backward()
        return [x.grad for x in inputs]

    if wrapper == "compile":
        wrapped = torch.compile(layer, backend="aot_eager")
    else:
        wrapped = lambda *inputs: checkpoint(layer, *inputs, use_reentrant=wrapper != "checkpoint")  # noqa: E731
    torch.testing.assert_close(gradients(wrapped), gradients(layer))


def test_results_are_tensors_of_the_right_type():
    q, k = (x.detach().bfloat16() for x in leaves((1, 4, 6, 8), (1, 2, 6, 8)))
    spec = attn.spec()
    mass = attn.key_mass(spec, q, k, attn.attend(spec, q, k, k).lse)
    weights = (q.float() @ k.float().repeat_interleave(2, 1).mT / 8**0.5).softmax(-1)
    torch.testing.assert_close(mass, weights.sum(2).unflatten(1, (2, 2)).mean(2))
    kept = attn.select.evict(spec, k, k, attn.select.Given(mass), attn.select.Count(3))
    indices = mass.topk(3).indices.sort().values
    assert torch.equal(kept.k, k.take_along_dim(indices[..., None], 2))
    rope = position.Rope(8)
    torch.testing.assert_close(attn.encode(rope, k), attn.encode(rope, k.float()).bfloat16())


THREADS = """
import os, {first}, {second}
x = torch.randn(1, 4, 128, 32)
def threads_after(count):
    torch.set_num_threads(count)
    attn.torch.scaled_dot_product_attention(x, x, x)
    return len(os.listdir("/proc/self/task"))
one = threads_after(1)
torch.set_num_threads(3)
before = len(os.listdir("/proc/self/task"))
ours = threads_after(3) - before
torch.ones(1 << 20).exp()
print(ours, len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize(("first", "second"), [("attn", "torch"), ("torch", "attn")])
def test_one_pool_of_torchs_size_serves_both(first, second):
    script = THREADS.format(first=first, second=second)
    started_by_attn, started_by_both = subprocess.check_output([sys.executable, "-c", script]).split()
    assert int(started_by_attn) == int(started_by_both) == 2
