"""Settings enter a key only where they are not the default, and the function uses the library."""

import contextvars

import pytest

from cachepipe import settings
from cachepipe.keys import Function, key_of
from tests.keys.programs import key, running

USES = {
    "decimal": "import decimal\nf = lambda x: decimal.Decimal(x) / 3\n",
    "numpy": "import numpy as np\nf = lambda x: str(np.array(x))\n",
    "torch": "import torch\nf = lambda x: torch.tensor(x)\n",
}
DECIDING = {
    "decimal.getcontext().prec = 5": "the decimal context",
    "decimal.getcontext().traps[decimal.Inexact] = True": "the decimal context",
    "np.seterr(over='raise')": "NumPy's error handling",
    "np.set_printoptions(precision=2)": "NumPy's print options",
    "np.set_printoptions(formatter={'all': lambda n: 'n'})": "NumPy's print options",
    "torch.set_default_dtype(torch.float64)": "torch's default dtype",
    "torch.set_default_device('meta')": "torch's default device",
    "torch.set_autocast_enabled('cpu', True)": "torch's autocast",
    "torch.set_float32_matmul_precision('high')": "torch's matmul precision",
    "torch.use_deterministic_algorithms(True)": "torch's deterministic flag",
    "torch.set_printoptions(sci_mode=False)": "torch's print options",
}
HARMLESS = [
    "decimal.Decimal(1) / 3",  # which sets a flag
    "np.seterr(all='ignore')",
    "torch.set_grad_enabled(False)",
    "torch.set_default_device('cpu'); torch.set_default_device(None)",
    "sys.setrecursionlimit(5000); csv.field_size_limit(5); import numpy as np",
]


def using(change):
    library = next((name for name in ("decimal", "torch") if change.startswith(name)), "numpy")
    pytest.importorskip(library)
    return USES[library]


def identity(source, stage_key=None):
    with settings.applied(settings.current()), running(source) as module:
        function = Function(module.f, stage_key).fixed()
        return key_of(function), function.parts


@pytest.mark.parametrize("change", DECIDING)
def test_a_setting_is_in_the_key_of_a_function_that_uses_its_library(change):
    source = using(change)
    (usual, parts), (changed, more_parts) = identity(source), identity(source + change)
    assert usual != changed == identity(source + change)[0]
    assert more_parts.keys() - parts.keys() >= {DECIDING[change]}
    assert identity(source, "keyed")[0] != identity(source + change, "keyed")[0]
    other = source + "f = lambda x: x\n"
    assert identity(other) == identity(other + change)


@pytest.mark.parametrize("change", HARMLESS)
def test_a_setting_that_changes_no_value_is_in_no_key(change):
    assert identity(using(change)) == identity(using(change) + change)


@pytest.mark.parametrize("stage_key", [None, "keyed"])
@pytest.mark.parametrize("captured", ["torch.ones(2)", "torch.nn.Identity()"])
def test_a_captured_object_is_a_use_of_its_library(captured, stage_key):
    source = using("torch") + f"held = {captured}\nf = lambda x: held\n"
    change = "torch.set_default_dtype(torch.float64); held.to(torch.float32)"
    assert identity(source, stage_key)[0] != identity(source + change, stage_key)[0]


def test_a_key_of_data_ignores_settings():
    import numpy as np

    usual = key_of([np.ones(2), np.mean])
    with np.printoptions(precision=2):
        assert key_of([np.ones(2), np.mean]) == usual


def test_a_context_variable_is_identified_by_its_name_and_value():
    def of(variable, then=""):
        source = f"import contextvars\nv = contextvars.ContextVar({variable})\n{then}\n"
        return contextvars.copy_context().run(key, source + "f = lambda x: v.get(0)")

    assert of("'a'", "v.set(1)") == of("'a', default=1") == of("'a', default=2", "v.set(1)")
    assert len({of("'a'"), of("'b'"), of("'a'", "v.set(None)"), of("'a'", "v.set(1)")}) == 4
