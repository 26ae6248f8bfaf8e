"""JAX on xlift, against JAX on its own cpu platform."""

import gc
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from jax.experimental import io_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from xlift import _jax

X = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
SCALAR = jax.ShapeDtypeStruct((), np.float32)


def mesh() -> Mesh:
    return Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y"))


def assert_close(actual: Any, expected: Any) -> None:
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-4, strict=True), actual, expected
    )


PROGRAMS: dict[str, Callable[[Any], Any]] = {
    "gradient": jax.grad(lambda x: jax.nn.log_softmax(jnp.tanh(x @ x.T))[0].sum()),
    "scan": lambda x: lax.scan(lambda total, row: (total + row, total.max()), x[0], x),
    "random": lambda x: x + jax.random.normal(jax.random.key(1), x.shape),
    "keys": lambda x: jax.vmap(lambda key: jax.random.uniform(key, (3,)) + x[0, 0])(
        jax.random.split(jax.random.key(2))
    ),
    "sort": lambda x: (jnp.argsort(x), lax.top_k(x, 3), jnp.cumsum(x, 0)),
    "special": lambda x: (lax.erf_inv(jnp.tanh(x) / 2), lax.lgamma(x), jnp.arcsinh(x)),
    "fft": jnp.fft.rfft2,
    "solve": lambda x: (
        jnp.linalg.solve(x, x[0]),
        jnp.linalg.slogdet(x),
        jnp.linalg.cholesky(x @ x.T + jnp.eye(8)),
    ),
    "spectra": lambda x: (
        jnp.linalg.eigvalsh(x + x.T),
        jnp.linalg.svdvals(x),
        jnp.sort(abs(jnp.linalg.eigvals(x))),
    ),
    "qr": lambda x: abs(jnp.linalg.qr(x)[1]),
}


@pytest.fixture(params=["direct", "portable"])
def either_route(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """Programs reach xlift in only one of its two ways."""
    jax.devices()
    jax.clear_caches()
    if request.param == "portable":
        monkeypatch.setattr(_jax.compiler, "backend_compile_and_load", _jax._compile_portably)
    elif _jax.version <= _jax.NEWEST_KNOWN_JAXLIB:
        monkeypatch.setattr(_jax, "_compile_portably", only_for_cpu(_jax._compile_portably))


def only_for_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(backend: Any, *args: Any) -> Any:
        assert backend.platform == "cpu"
        return function(backend, *args)

    return checked


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_are_those_of_the_cpu_platform(name: str) -> None:
    function = jax.jit(PROGRAMS[name])
    result = function(X)
    assert {leaf.device.platform for leaf in jax.tree.leaves(result)} == {"xlift"}
    assert_close(result, function(jax.device_put(X, jax.devices("cpu")[0])))


@pytest.mark.usefixtures("either_route")
def test_digamma_keeps_its_poles_and_its_digits_near_a_root() -> None:
    x = np.float32([0.0, -0.0, -2.0, 1.4616321])
    np.testing.assert_allclose(lax.digamma(x), scipy.special.digamma(x.astype(np.float64)), rtol=1e-6)


@pytest.mark.parametrize("dtype", [bool, jnp.int4, jnp.uint8, jnp.float8_e5m2, jnp.bfloat16, jnp.complex64])
def test_arrays_come_back_as_they_went(dtype: Any) -> None:
    host = (X * 2).astype(np.int8).astype(dtype)
    for view in (host, host.T, host[::-2, 1:], host[:0], host[0, 0]):
        np.testing.assert_array_equal(np.asarray(jax.device_put(view)), view, strict=True)
    np.testing.assert_array_equal(np.asarray(jax.jit(jnp.transpose)(host)), host.T, strict=True)


def test_a_later_change_of_the_host_array_is_not_seen() -> None:
    host = X.copy()
    array = jax.device_put(host)
    host[:] = 0
    np.testing.assert_array_equal(array * 1, X)


def test_a_donated_argument_is_deleted() -> None:
    donated = jnp.asarray(X)
    assert_close(jax.jit(lambda x: x + 1, donate_argnums=0)(donated), X + 1)
    assert donated.is_deleted()


def addresses(array: Any) -> list[int]:
    return [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]


@pytest.mark.parametrize("spec", [P(), P(None, ("x", "y"))])
def test_a_donated_argument_is_updated_in_place(spec: P) -> None:
    clear_row = jax.jit(lambda x, i: x.at[i].set(0), donate_argnums=0)
    state = clear_row(jax.device_put(X, NamedSharding(mesh(), spec)), 0)
    before = addresses(state)
    state = clear_row(state, 1)
    assert addresses(state) == before
    np.testing.assert_array_equal(state, X * (np.arange(8) > 1)[:, None])
    assert clear_row.lower(state, 0).compile().memory_analysis().alias_size_in_bytes > 0


def test_donation_changes_nothing_that_can_still_be_read() -> None:
    update = jax.jit(lambda x, i: (x.at[i].set(0), x.T * 2), donate_argnums=0)
    state = jnp.asarray(X) * 1
    copy = jax.device_put(state, jax.devices()[1])
    assert_close(update(state, 7), (X * (np.arange(8) < 7)[:, None].astype(np.float32), X.T * 2))
    np.testing.assert_array_equal(copy, X)


def test_a_view_outlives_its_deleted_array() -> None:
    array = jnp.asarray(X) + 0
    view = np.asarray(array)
    array.delete()
    (jnp.asarray(X) * 0).block_until_ready()
    np.testing.assert_array_equal(view, X)


@pytest.mark.usefixtures("either_route")
def test_shardings_propagate_and_are_reported() -> None:
    rows = jax.device_put(X, NamedSharding(mesh(), P("x", "y")))
    function = jax.jit(lambda x: (jnp.tanh(x), x.sum(1), x[:7]))
    for _ in range(2):
        results = function(rows)
        assert_close(results, (np.tanh(X), X.sum(1), X[:7]))
    assert [result.sharding.spec for result in results[:2]] == [P("x", "y"), P("x")]
    compiled = function.lower(rows).compile()
    assert "all-reduce" in (compiled.as_text() or "")
    assert compiled.memory_analysis().argument_size_in_bytes == X.nbytes // 4


@pytest.mark.usefixtures("either_route")
def test_manual_collectives() -> None:
    summed = jax.shard_map(
        lambda x: lax.psum(x, "x"), mesh=mesh(), in_specs=P("x", "y"), out_specs=P(None, "y")
    )
    assert_close(jax.jit(summed)(X), X[:4] + X[4:])
    assert_close(jax.pmap(lambda x: x - lax.pmax(x, "i"), "i")(X[:4]), X[:4] - X[:4].max(0))


def shards(array: Any) -> list[Any]:
    return [np.asarray(shard.data).tolist() for shard in array.addressable_shards]


def unchecked(function: Callable[..., Any], given: Any, returned: P, **options: Any) -> Any:
    return jax.jit(
        jax.shard_map(function, mesh=mesh(), in_specs=given, out_specs=returned, check_vma=False), **options
    )


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("declared", [P(), P("x"), P("y")])
def test_each_device_keeps_its_own_copy_of_a_tile(declared: P) -> None:
    each = P(("x", "y"))
    unequal = unchecked(lambda x: x, each, declared)(np.arange(4))
    assert shards(unequal) == [[0], [1], [2], [3]]
    assert shards(jax.jit(lambda x: x * 2)(unequal)) == [[0], [2], [4], [6]]

    add = unchecked(jnp.add, declared, each)
    equal = jax.device_put(np.full(unequal.shape, 10), unequal.sharding)
    assert add(equal, equal).tolist() == [20, 20, 20, 20]
    assert add(equal, unequal).tolist() == [10, 11, 12, 13]
    assert add(unequal, unequal).tolist() == [0, 2, 4, 6]
    total = unchecked(lambda x: lax.psum(x, ("x", "y")), declared, P(), donate_argnums=0)
    assert shards(total(unequal)) == [[6]] * 4


def test_copies_that_the_caller_assembled_may_be_unequal() -> None:
    copies = [jax.device_put(np.int32([i // 3]), device) for i, device in enumerate(jax.devices())]
    array = jax.make_array_from_single_device_arrays((1,), NamedSharding(mesh(), P()), copies)
    assert unchecked(lambda x: x, P(), P(("x", "y")))(array).tolist() == [0, 0, 0, 1]


@pytest.mark.skipif(_jax.version < (0, 12, 1), reason="JAX leaves unreduced axes to the compiler")
def test_an_unreduced_array_has_a_term_on_each_device() -> None:
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))):
        unreduced = P(unreduced={"x"})
        split = jax.shard_map(lambda x: lax.pcast(x, "x", to="unreduced"), out_specs=unreduced)
        terms = jax.jit(split)(jax.device_put(np.arange(4), P("x")))
        as_they_are = jax.jit(jax.shard_map(lambda x: x, out_specs=P(), check_vma=False))(terms)
        assert shards(terms) == shards(as_they_are) == [[0], [1], [2], [3]]
        assert shards(jax.reshard(terms, P())) == [[6]] * 4


def test_threads_compile_and_call_at_once() -> None:
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda i: float(jnp.ones(1 + i % 16).sum()), range(128)))
    assert sums == [1 + i % 16 for i in range(128)]


@pytest.mark.usefixtures("either_route")
def test_callbacks_keep_their_order_and_skip_branches_not_taken() -> None:
    seen: list[float] = []

    def record(x: Any) -> None:
        io_callback(lambda x: seen.append(float(x)), None, x, ordered=True)

    def step(i: Any, x: Any) -> Any:
        lax.cond(i % 2 == 0, record, lambda _: None, x)
        return jax.pure_callback(lambda x: x * 2, SCALAR, x)

    assert jax.jit(lambda x: lax.fori_loop(0, 5, step, x))(1.0) == 32
    jax.effects_barrier()
    assert seen == [1, 4, 16]


def test_every_device_prints(capsys: pytest.CaptureFixture[str]) -> None:
    jax.pmap(lambda x: jax.debug.print("got {}", x))(np.arange(4))
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.splitlines()) == [f"got {i}" for i in range(4)]


def test_a_partitioned_print_sees_each_tile(capsys: pytest.CaptureFixture[str]) -> None:
    rows = jax.device_put(np.arange(4), NamedSharding(mesh(), P("x")))
    jax.jit(lambda x: jax.debug.print("{}", x + 1, partitioned=True))(rows)
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.splitlines()) == ["[1 2]", "[1 2]", "[3 4]", "[3 4]"]


def test_the_sharding_of_an_intermediate_can_be_inspected() -> None:
    seen: list[Any] = []
    function = jax.jit(lambda x: jax.debug.inspect_array_sharding(x.T, callback=seen.append))
    function(jax.device_put(X, NamedSharding(mesh(), P("x"))))
    (sharding,) = seen
    assert sharding.is_equivalent_to(NamedSharding(mesh(), P(None, "x")), 2)


def test_a_custom_partitioning_gives_its_function() -> None:
    function = custom_partitioning(lambda x: jnp.cumsum(x, 1))
    function.def_partition(partition=None, sharding_rule="i j -> i j")
    assert_close(jax.jit(function)(jax.device_put(X, NamedSharding(mesh(), P("x")))), X.cumsum(1))


def test_the_cpu_branch_is_the_last_resort() -> None:
    def choose(*platforms: str) -> str:
        branches = {name: lambda i=i: i for i, name in enumerate(platforms)}
        return platforms[jax.jit(lambda: lax.platform_dependent(**branches))()]

    assert choose("tpu", "cpu") == "cpu"
    assert choose("cpu", "default") == "default"
    assert choose("cpu", "xlift") == "xlift"


def test_a_foreign_function_is_refused_by_name() -> None:
    with pytest.raises(jax.errors.JaxRuntimeError, match=r'(?s)@my_kernel.*jax\.devices\("cpu"\)'):
        jax.ffi.ffi_call("my_kernel", SCALAR)(1.0)


def test_an_exception_keeps_its_name_and_text() -> None:
    def refuse(x: Any) -> None:
        raise KeyError(f"no {x}")

    function = jax.jit(lambda x: jax.pure_callback(refuse, SCALAR, x))
    for _ in range(2):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"KeyError: 'no 3\.0'"):
            function(3.0).block_until_ready()


def test_a_callback_lives_as_long_as_its_program() -> None:
    def double(x: Any) -> Any:
        return x * 2

    alive = weakref.ref(double)
    compiled = jax.jit(lambda x, f=double: jax.pure_callback(f, SCALAR, x)).lower(SCALAR).compile()
    del double
    jax.clear_caches()
    gc.collect()
    assert alive() is not None
    assert compiled(np.float32(2)) == 4
