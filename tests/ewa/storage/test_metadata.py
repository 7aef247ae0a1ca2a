"""What `metadata_` holds comes back as it was, or is refused when it is saved."""

import fractions

import numpy as np
import pandas as pd
import pytest

import dcml_bridge
from dcml_bridge import DCML, RLMLearner

RECORDS = np.array([(1, (2.5, 3.5), "a"), (2, (0.0, 1.0), "b")], dtype=[("n", "i2"), ("xy", "f8", 2), ("店", "U3")])
ARRAYS = {
    "objects": np.array([["a", 1, None], [2.5, "b", 3]], dtype=object),
    "objects by columns": np.array([["a", 1, None], [2.5, "b", 3]], dtype=object).T,
    "no objects": np.empty((0, 3), dtype=object),
    "one object": np.array("text", dtype=object),
    "lists as objects": np.fromiter([[1, 2], [3, 4]], dtype=object),
    "no axes": np.array(2.5, dtype=np.float32),
    "records": RECORDS,
    "one record": RECORDS[["n", "店"]][0],
    "recarray": RECORDS[["n", "店"]].view(np.recarray),
    "matrix": np.eye(2).view(np.matrix),
    "masked": np.ma.array([[1.0, 2.0]], mask=[[0, 1]], fill_value=-1.0, hard_mask=True),
    "masked bytes": np.ma.array([1, 2], mask=[1, 0], dtype=np.int8),
    "masked text": np.ma.array(["a", "b"], mask=[1, 0]),
    "masked objects": np.ma.array([["a", 1]], mask=[[1, 0]], dtype=object, fill_value="none"),
    "masked dates": np.ma.array(["2024-01", "2024-02"], mask=[1, 0], dtype="M8[M]"),
    "masked records": np.ma.array(RECORDS[["n", "店"]], mask=[(1, 0), (0, 1)], fill_value=(7, "x")),
    "masked with no axes": np.ma.array(1.0, mask=True),
    "nothing masked": np.ma.array([1, 2]),
}


def saved_and_loaded(value, path):
    meta = DCML(RLMLearner())
    meta.metadata_["entry"] = value
    meta.save(path)
    return dcml_bridge.load(path).metadata_["entry"]


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_come_back(name, tmp_path):
    array = ARRAYS[name]
    (found,) = saved_and_loaded([array], tmp_path / "m")
    assert (type(found), found.dtype, found.shape) == (type(array), array.dtype, array.shape)
    np.testing.assert_equal(found.tolist(), array.tolist())
    if np.ma.isMaskedArray(array):
        assert (found.data.tolist(), found.hardmask) == (array.data.tolist(), array.hardmask)
        assert str(found.fill_value) == str(array.fill_value)


def test_scalars_come_back(tmp_path):
    missing, *ratios = saved_and_loaded([pd.NaT, fractions.Fraction(-1, 3), fractions.Fraction(2)], tmp_path / "m")
    assert missing is pd.NaT and ratios == [fractions.Fraction(-1, 3), 2]


class WithUnit(np.ndarray):
    unit = "kg"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.ones(2).view(WithUnit), "WithUnit would come back as a plain array"),
        (np.ma.array(np.ones(2).view(WithUnit)), "WithUnit would come back as a plain array"),
        (np.zeros(2, dtype=[("a", object)]), "needs pickle"),
        (np.array(["a"], dtype=np.dtypes.StringDType()), "needs pickle"),
        (np.zeros(1, dtype=[(f"field {k}", "f8") for k in range(1000)]), "too many fields"),
    ],
)
def test_what_would_not_come_back_is_refused_by_name(value, cause, tmp_path):
    with pytest.raises(TypeError, match=rf"metadata_\['entry'\].*{cause}"):
        saved_and_loaded(value, tmp_path / "m")
    assert not any(tmp_path.iterdir())
