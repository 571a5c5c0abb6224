"""What jlogreg/_jax takes for granted of JAX beyond its documentation. A failure here means that JAX has changed."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import table

import jlogreg as jl
from jlogreg._compiled.cache import piece
from jlogreg._jax import executables
from jlogreg._jax.scoped import scoped
from jlogreg._jax.staging import stage
from jlogreg._jax.tracing import eagerly, is_plain, vmap_where_needed

SCALAR = jax.ShapeDtypeStruct((), np.float32)


def test_no_other_module_reaches_below_the_documented_surface():
    pattern = re.compile(r"jax\.(extend|interpreters|_src|make_user_context|core\.(?!Tracer))")
    files = [path for path in Path(jl.__file__).parent.rglob("*.py") if path.parent.name != "_jax"]
    assert len(files) > 50 and not [path for path in files if pattern.search(path.read_text("utf-8"))]


@pytest.mark.parametrize("transformed", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_every_transformation_changes_the_trace_state(transformed):
    seen = []

    def function(x):
        with eagerly():
            seen.append(float(jnp.exp(0.0)))
        seen.append(is_plain())
        return x

    transformed(function)(np.ones((), np.float32))
    assert is_plain() and seen == [1.0, False]


def test_a_batching_rule_is_told_which_results_are_mapped():
    results, mapped = vmap_where_needed(lambda a, b: (a + 1, a + b), (None, 1), 3, jnp.zeros(2), jnp.ones((2, 3)))
    assert mapped == (False, True) and [one.shape for one in results] == [(2,), (3, 2)]


def test_an_argument_keeps_its_identity_through_jit_and_vmap():
    def function(shared, own):
        return vmap_where_needed(lambda shared, own: (shared, own + 1), (None, 0), 2, shared, own)[0]

    shared = jnp.arange(5.0)
    same, changed = piece(function)(shared, jnp.zeros(2))
    assert same is shared and changed.tolist() == [1, 1]


def test_a_literal_can_be_replaced_by_an_argument():
    first, second = (stage(jax.tree_util.Partial(lambda x, a=a: a * x), SCALAR)[0] for a in (2.0, 3.0))
    assert first.program == second.program and [first(np.float32(1)), second(np.float32(1))] == [2, 3]


def test_an_executable_survives_as_bytes():
    traced = jax.jit(lambda a: {"root": jnp.linalg.cholesky(a)}).trace(np.eye(2, dtype=np.float32))
    loaded, equations = executables.load(executables.dump(traced.lower().compile(), 7), 1)
    assert equations == 7 and executables.count_equations(traced.jaxpr) > 1
    np.testing.assert_array_equal(loaded(4 * np.eye(2, dtype=np.float32))["root"], 2 * np.eye(2))


def float64():
    return jax.enable_x64(True)


@pytest.mark.parametrize(
    "transformed",
    [lambda f: f, jax.jit, jax.grad, lambda f: jax.grad(jax.jit(f)), lambda f: lambda x: jax.vmap(jax.jit(f))(x[None])],
)
def test_each_rule_of_a_scoped_call_runs_in_its_scope(transformed):
    def cancelling(x):
        x = x.astype(np.float64)
        return (x * (1e10 + 1) - jnp.pad(x[None], 1).sum() * 1e10).astype(np.float32)

    assert transformed(lambda x: scoped(cancelling, float64, x))(jnp.float32(1)) == 1


def test_high_level_primitives_are_expanded_within_a_scoped_call():
    X, y = table()

    def loss(z, y):
        return (jnp.logaddexp(0, z) - y * z) * (1 + jnp.searchsorted(jnp.array([0.5]), y))

    found = jax.jit(lambda X: jl.fit(X, y, loss=loss))(X)
    np.testing.assert_allclose(found.coef, jl.fit(X, y, class_weight={0: 1, 1: 2}).coef, rtol=1e-4)


def test_a_traced_program_tells_functions_apart_by_their_arithmetic():
    first, same, other = (
        stage(jax.tree_util.Partial(f), SCALAR)[0].program for f in (lambda x: x**2, lambda z: z**2, lambda x: x**3)
    )
    assert first == same != other


def test_a_user_context_gets_past_the_caches_of_control_flow():
    power = [2]

    def branch(x):
        return x ** power[0]

    function = jax.tree_util.Partial(lambda x: jax.lax.cond(x > 0, branch, branch, x))
    assert stage(function, SCALAR)[0](np.float32(2)) == 4
    power[0] = 3
    assert stage(function, SCALAR)[0](np.float32(2)) == 8


def test_a_custom_derivative_is_found_in_the_parameters_of_its_primitive():
    def with_slope(slope):
        function = jax.custom_jvp(lambda x: x)
        function.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
        return stage(jax.tree_util.Partial(lambda x: function(x)), SCALAR)[0].program

    assert with_slope(2.0) == with_slope(2.0) != with_slope(3.0)


def test_a_staged_constant_does_not_pin_its_width():
    constant = np.arange(3.0)

    def function(x):
        return (x * constant).sum()

    with float64():
        kept = stage(jax.tree_util.Partial(function), jax.ShapeDtypeStruct((), np.float64))[0]
    assert jax.jit(function)(np.float32(1)).dtype == np.float32 and kept.constants[0].dtype == np.float64


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="The passes are the CPU compiler's.")
def test_small_programs_are_compiled_to_fewer_kernels(x64):
    def function(x, scale):
        return jax.lax.while_loop(lambda total: total < 9, lambda total: total + (x * total).max() / scale**0.5, 1.0)

    traced = jax.jit(function).trace(np.ones(1000), np.float64(4))
    lean, usual = executables.compile_traced(traced), traced.lower().compile()
    assert lean(np.ones(1000), np.float64(4)) == 1.5**6
    assert lean.as_text().count(" fusion(") < usual.as_text().count(" fusion(")
