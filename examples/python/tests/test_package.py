"""The installed package: the docs' samples, its stubs, and a module with policies of its own."""

import ast
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import plain
import pytest

import attn

ROOT = Path(__file__).resolve().parents[3]
PACKAGE = Path(attn.__file__).parent
SAMPLES = {
    f"{page}-{index}": code
    for page in ("README.md", "docs/python.md")
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
}


@pytest.fixture(scope="module")
def own_policy(tmp_path_factory):
    """The folder that the example is installed in."""
    folder = tmp_path_factory.mktemp("own_policy")
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--target", folder]
    if os.environ.get("ATTN_QUICK_BUILD"):
        command += [
            "--config-settings=cmake.build-type=None",
            "--config-settings=cmake.define.CMAKE_UNITY_BUILD=ON",
        ]
    subprocess.run([*command, ROOT / "examples/python/own_policy"], check=True)
    return folder


def test_the_readme_has_a_sample():
    assert "README.md-0" in SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_runs_outside_the_checkout(name, tmp_path, request):
    code = SAMPLES[name]
    for needed in ("torch", "transformers"):
        if needed in code and find_spec(needed) is None:
            pytest.skip(f"{needed} is not installed")
    folder = request.getfixturevalue("own_policy") if "own_policy" in code else tmp_path
    run = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    if "from_pretrained" in code and re.search(r"^OSError", run.stderr, re.MULTILINE):
        pytest.skip("the model is out of reach")
    assert run.returncode == 0, run.stderr


def test_own_policies_run_forward_and_backward(own_policy, monkeypatch):
    monkeypatch.syspath_prepend(own_policy)
    own = __import__("own_policy")
    spec = attn.spec().mask(own.same_parity() & attn.mask.Causal()).score(own.squash(3))
    q, k, v = plain.qkv(70, 100)
    i, j = plain.positions(70, 100)
    visible = (i % 2 == j % 2) & (j <= i)

    def squashed(q):
        return plain.logits(q, k) / (1 + (plain.logits(q, k) / 3) ** 2)

    result = attn.attend(spec, q, k, v)
    plain.check(result, v, squashed(q), visible)
    direction = plain.normal(*q.shape, seed=9, dtype=np.float64)
    expected = plain.slope(
        lambda q: plain.weighted(plain.softmax(squashed(q), visible)[0], v).sum(), q, direction
    )
    gradients = attn.backward(spec, q, k, v, result, np.ones_like(result.out))
    assert (gradients.q * direction).sum() == pytest.approx(expected, rel=1e-4)


def test_the_stubs_match_the_module():
    assert (PACKAGE / "py.typed").exists()
    stubs = ast.parse((PACKAGE / "_core.pyi").read_text()).body
    declared = {node.name: len(node.args.posonlyargs) for node in stubs if isinstance(node, ast.FunctionDef)}
    bound = {name: value for name, value in vars(attn._core).items() if callable(value)}
    assert declared == {name: len(re.findall(r"\barg\d*:", value.__doc__)) for name, value in bound.items()}


def test_importing_attn_leaves_torch_alone():
    subprocess.run([sys.executable, "-c", "import attn, sys; assert 'torch' not in sys.modules"], check=True)
