"""A row replaces only itself. Each rule is tried from Python and through the commands."""

import json
import re
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ewa

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SETTINGS = {"task_column": "shop", "structure": "single", "random_state": 0}


class InPython:
    """Its methods return the counts of new, replaced and unchanged rows, and keep what they were told in `said`."""

    def start(self, table, weight=None, **settings):
        self.model, self.weight = ewa.SingleIndexRegressor(**SETTINGS | settings), weight
        return self.update(table)

    def update(self, table, allow_gap=False, **settings):
        weights = table[self.weight] if self.weight else None
        X, key = table.drop(columns=["y", self.weight or "y"]), self.model.key
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = self.model.set_params(**settings).learn_rows(X, table.y, weights, allow_gap=allow_gap)
            except ValueError:
                self.model.set_params(key=key)
                raise
        self.said, counts = " ".join(str(warning.message) for warning in caught), Counter(result.status)
        return counts["new"], counts["replaced"], counts["unchanged"]

    def remove(self, table):
        self.model.remove(table.drop(columns="y", errors="ignore"), table.get("y"))

    def take_over(self, model):
        self.model, self.weight = model, None


class ByCommands:
    def __init__(self, command, folder):
        self._command, self._path = command, folder / "model.ewa"

    @property
    def model(self):
        return ewa.load(self._path)

    def start(self, table, **settings):
        roles = ("--task", "shop", "--target", "y", "--structure", "single", "--out", self._path.parent)
        return self._run("run", "-", *roles, table=table, **settings)["rows"], 0, 0

    def update(self, table, **settings):
        said = self._run("update", self._path, "-", table=table, **settings)
        self.said += json.dumps(said["replaced_rows"])
        return said["new"], said["replaced"], said["unchanged"]

    def remove(self, table):
        self._run("remove", self._path, "-", table=table)

    def take_over(self, model):
        model.save(self._path)

    def _run(self, *arguments, table, allow_gap=False, **settings):
        flags = ["--allow-gap"] * allow_gap
        for name, values in settings.items():
            for value in values if isinstance(values, list) else [values or "none"]:
                flags += [f"--{name.replace('_', '-')}", value]
        result = self._command("ewa", *arguments, *flags, "--json", stdin=table.to_csv(index=False), status=None)
        self.said = result.stderr
        if result.exit_code:
            assert result.exit_code == 2, result.exception
            raise ValueError(result.stderr)
        return json.loads(result.stdout)


@pytest.fixture(params=["Python", "commands"])
def user(request, command, tmp_path, monkeypatch):
    monkeypatch.setattr("ewa.report.page.write_report", lambda *_: None)
    return InPython() if request.param == "Python" else ByCommands(command, tmp_path)


def panel(days=30):
    table = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=days).repeat(3), "shop": list("ABC") * days})
    return table.assign(
        y=(np.tile([100, 130, 160], days) + 2 * np.random.default_rng(0).normal(size=3 * days)).round(3)
    )


def orders(count=60):
    """One a day among eight shops, so that no shop has had two on one day."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"order": [f"ORD-{k:04}" for k in range(count)], "shop": rng.choice(list("ABCDEFGH"), count)})
    return table.assign(date=pd.date_range("2024-01-01", periods=count), y=rng.uniform(20, 90, count).round(3))


def holds(user, *tables):
    return sorted(user.model.remembered().y) == sorted(pd.concat(tables).y)


def refused(user, table, message, **settings):
    before = user.model.remembered().y
    with pytest.raises(ValueError, match=message):
        user.update(table, **settings)
    np.testing.assert_array_equal(user.model.remembered().y, before)


def test_a_correction_is_named(user):
    user.start(table := panel())
    assert user.update(table[39:42].assign(y=[table.y[39], 111.0, table.y[41]])) == (0, 1, 2)
    assert re.search(rf"B.*2024-01-14.*{table.y[40]}", user.said)


@pytest.mark.parametrize("name", ["exported", "updated_at", "LoadDate"])
def test_the_day_of_the_export_is_not_the_time(user, name):
    table = panel()
    table.insert(0, name, table.date + pd.Timedelta(days=1))
    user.start(table)
    correction = table[30:31].assign(y=111.0, **{name: table[name].max()})
    assert user.update(correction) == (0, 1, 0) and holds(user, table.drop(30), correction)


def test_of_two_dates_that_disagree_the_user_names_one(user):
    table = panel().rename(columns={"date": "sold"})
    table.insert(0, "booked", table.sold + pd.Timedelta(days=1))
    user.start(table)
    correction = table[30:31].assign(y=111.0, booked=table.booked.max())
    refused(user, correction, "'booked'.*'sold'.*--key")
    assert user.update(correction, key="sold") == (0, 1, 0) and holds(user, table.drop(30), correction)


@pytest.mark.parametrize("ids", ["text", "numbers"])
def test_a_second_order_of_one_shop_and_day_is_another_row(user, ids):
    table = orders(61) if ids == "text" else orders(61).assign(order=np.arange(61) + 5000)
    table.loc[60, ["shop", "date"]] = table.loc[59, ["shop", "date"]]
    user.start(table[:60])
    assert user.update(table[60:]) == (1, 0, 0) and holds(user, table)
    table.loc[59, "y"] = 1.5
    assert user.update(table) == (0, 1, 60) and holds(user, table)
    moved = table[10:11].assign(date=table.date[12])
    refused(user, moved, "another by its 'order'")
    assert user.update(moved, key="order") == (0, 1, 0) and holds(user, table)


def test_a_new_id_in_a_panel_may_be_a_correction_or_a_further_row(user):
    user.start(table := panel().assign(line_id=np.arange(90) + 100))
    refused(user, row := table[-1:].assign(line_id=900, y=1.0), "'line_id'.*--key")
    assert user.update(row, key=["shop", "date"]) == (0, 1, 0)


@pytest.mark.parametrize(("key", "counts"), [(None, (1, 0, 0)), (["shop", "date"], (0, 1, 0))])
def test_rare_events_without_an_id_are_not_taken_for_a_panel(user, key, counts):
    user.start(table := orders().drop(columns="order"))
    assert user.update(table[-5:]) == (0, 0, 5)
    refused(user, table[-1:].assign(y=30.4), "choosing from 'shop', 'date'.*--key none")
    assert user.update(table[-1:].assign(y=30.4), key=key) == counts


def test_a_category_that_completes_the_key_is_offered(user):
    table = pd.concat([panel().assign(item="tea"), panel().assign(item="cake", y=panel().y / 2)], ignore_index=True)
    user.start(table)
    refused(user, table[7:8].assign(y=1.0), "'item'")
    assert user.update(table[7:8].assign(y=1.0), key=["date", "item"]) == (0, 1, 0)
    assert user.update(table[8:9].assign(y=2.0)) == (0, 1, 0)  # the key is kept


def test_a_declared_key_serves_a_table_with_no_dates(user):
    table = orders().drop(columns="date").assign(order=np.arange(60) * 7, size=np.arange(60) % 5)
    user.start(table, key="order")
    assert user.model.schema_.feature_names == ["size"]
    table.loc[9, ["y", "shop"]] = 1.5, "H"
    assert user.update(table[5:12]) == (0, 1, 6)
    np.testing.assert_array_equal(user.model.remembered().y, table.y)
    refused(user, table[:2].assign(order=7), "has the 'order' of")
    refused(user, table[:2].assign(order=[7, None]), "has no 'order'")


def test_doubled_lines_count_once_and_corrections_go_on(user):
    table = panel(40)
    user.start(pd.concat([table[:90]] * 2))
    assert user.update(pd.concat([table[90:]] * 2)) == (30, 0, 30) and "count once" in user.said
    table.loc[50:79, "y"] += 3
    assert user.update(table) == (0, 30, 90) and holds(user, table)
    refused(user, table.loc[[7, 7]].assign(y=[1.0, 2.0]), "but other values")


def test_a_stray_line_of_the_first_table_is_learned_and_ends_nothing(user):
    user.start(table := pd.concat([panel(), panel()[50:51].assign(y=128.0)], ignore_index=True))
    table.loc[[7, 90], "y"] += 1
    assert user.update(table) == (0, 2, 89) and holds(user, table)
    refused(user, table[50:51].assign(y=1.0), "several learned rows")
    user.remove(table[90:])
    assert holds(user, table[:90])


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_small_undated_table_that_is_sent_twice_is_learned_once(user, rows):
    table = panel().drop(columns="date").assign(size=np.arange(90) % 4)
    user.start(table[:60])
    assert user.update(table[60 : 60 + rows]) == (rows, 0, 0)
    assert user.update(table[60 : 60 + rows]) == (0, 0, rows) and "already learned" in user.said
    user.remove(table[60 : 60 + rows])
    assert user.update(table[60 : 60 + rows]) == user.update(table[60 : 60 + rows], key=None) == (rows, 0, 0)


def test_events_that_are_alike_by_chance_are_all_learned(user):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": "web", "device": rng.choice(["phone", "desk"], 60), "y": rng.integers(3, size=60)})
    user.start(table[:40])
    assert [user.update(table[k : k + 2]) for k in range(40, 60, 2)] == [(2, 0, 0)] * 10


@pytest.mark.parametrize("date", ["2042-01-31", "2025-01-31", "1924-01-31"])
def test_a_mistyped_year_is_refused_or_taken_back(user, date):
    table = panel(31)
    typo = table[-3:-2].assign(date=pd.Timestamp(date))
    with pytest.raises(ValueError, match=f"{date}.*--allow-gap"):
        user.start(pd.concat([table[:90], typo]))
    user.start(table[:90])
    before = user.model.predict(table[90:])
    refused(user, typo, f"{date}.*--allow-gap")
    assert user.update(typo, allow_gap=True) == (1, 0, 0)
    user.remove(typo[["shop", "date"]])
    np.testing.assert_array_equal(user.model.predict(table[90:]), before)
    assert user.model.future(1).date.tolist() == table.date[90:].tolist()


def test_a_long_pause_within_a_first_table_is_no_mistake(user):
    table = pd.concat([panel(), panel().assign(date=panel().date + pd.Timedelta(days=2000))])
    assert user.start(table) == (180, 0, 0)


def test_removal_refuses_a_row_that_is_not_there_or_fits_several(user):
    table = pd.concat([panel(), panel().assign(y=panel().y + 1)], ignore_index=True)
    user.start(table)
    for rows, message in ((table[:2].assign(shop=["A", "Z"]), "is no row"), (table[["shop", "date"]][:1], "several")):
        with pytest.raises(ValueError, match=message):
            user.remove(rows)
    user.remove(table[90:93])
    assert holds(user, table.drop([90, 91, 92])) and user.model.n_samples_seen_ == 177


def test_a_row_that_comes_again_without_a_weight_keeps_its_own(user):
    table, weights = panel(), np.where(np.arange(90) == 40, 0.0, 1.0 + np.arange(90) % 2)
    user.take_over(ewa.SingleIndexRegressor(**SETTINGS).fit(table.drop(columns="y"), table.y, weights))
    assert user.update(table) == (0, 0, 90)
    assert user.update(table.assign(y=table.y + table.index.isin([40, 41]))) == (0, 2, 88)
    np.testing.assert_array_equal(user.model.remembered().weights, weights[weights > 0])


def test_a_column_of_weights(user):
    table = panel().assign(w=np.where(np.arange(90) == 40, 0.0, 1.0 + np.arange(90) % 2))
    user.start(table, weight="w")
    assert "w" not in user.model.schema_.feature_names and holds(user, table.drop(40))
    table.loc[[10, 40], "w"] = 0.0, 5.0
    assert user.update(table) == (0, 2, 88)
    np.testing.assert_array_equal(user.model.remembered().weights, table.w.drop(10))
    assert sorted(user.model.remembered().lines) == list(range(89))
    refused(user, table.assign(w=-1.0), "negative")


def test_rows_that_half_life_would_not_keep_are_reported(user):
    user.start(table := panel(80), half_life=10)
    assert user.update(table[table.shop == "A"][:20].assign(shop="Z")) == (0, 0, 0) and "too old" in user.said


def test_a_label_in_full_width_letters_is_named(user):
    user.start((table := panel())[:87])
    user.update(table[87:].assign(shop=["\uff21", "B", "C"]))
    assert "differ only in" in user.said


def test_the_order_of_the_columns_changes_nothing():
    rng, table = np.random.default_rng(0), panel(20)
    X = table.drop(columns="y").assign(z=rng.normal(size=60), a=rng.normal(size=60), sky=rng.choice(["sun", "fog"], 60))
    first, second = (
        ewa.SingleIndexRegressor(task_column="shop", random_state=0).learn_rows(one, table.y + 5 * X.z).predictions
        for one in (X, X[X.columns[::-1]])
    )
    np.testing.assert_array_equal(first, second)


STEPS = st.tuples(st.sampled_from(["update", "repeat", "double", "correct", "late", "remove"]), st.integers(0, 10**6))


@pytest.mark.slow
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.lists(STEPS, min_size=3, max_size=7), st.booleans())
def test_any_sequence_of_changes_gives_the_model_of_the_final_table(steps, by_id):
    rng = np.random.default_rng(0)
    table = panel(45).assign(price=rng.normal(size=135).round(2), sky=rng.choice(["sun", "rain", "fog"], 135))
    table = table.assign(y=table.y - 3 * table.price, ticket=[f"T{k}" for k in range(135)])
    settings = {"structure": "auto", "particles": 16, "key": "ticket" if by_id else "auto"}
    user, end = InPython(), 75
    held = set(range(end)) - {20, 41, 62}
    user.start(table.loc[sorted(held)], **settings)
    for step, seed in steps:
        rng = np.random.default_rng(seed)
        some = rng.choice(sorted(held), 3, replace=False).tolist()
        if step in ("update", "double"):
            some, end = [*range(end, end + 6), *range(end, end + 6 * (step == "double"))], end + 6
        elif step == "correct":
            table.loc[some, ["y", "price"]] += rng.normal(size=(3, 2)).round(2)
        elif step == "late":
            some = [some[0], *sorted(set(range(end)) - held)[:2]]
        if step == "remove":
            user.remove(table.loc[some, ["ticket"] if by_id else ["date", "shop"]])
            held -= set(some)
        else:
            user.update(table.loc[rng.permutation(some)])
            held |= set(some)
    final, coming = InPython(), table[end : end + 9]
    final.start(table.loc[sorted(held)], **settings)
    np.testing.assert_array_equal(user.model.remembered().y, final.model.remembered().y)
    expected = final.model.predict(coming)
    assert np.abs(user.model.predict(coming) - expected).max() < np.sqrt(np.mean((expected - coming.y) ** 2)) / 20


def test_a_first_row_of_another_item_replaces_nothing(user):
    user.start(table := panel().assign(item=["tea", "cocoa", "tea"] * 30))
    coffee = table[-3:].assign(item="coffee", y=[5.0, 6.0, 7.0])
    refused(user, coffee, "new value of 'item'.*--key")
    assert user.update(coffee, key=["date", "item"]) == (3, 0, 0) and holds(user, table, coffee)


def sales(days=40):
    """Four a day, many of them alike."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=days).repeat(4), "shop": "A"})
    return table.assign(item=rng.choice(["tea", "cake"], len(table)), y=rng.choice([1.5, 2.5, 3.5], len(table)))


def test_the_last_days_of_events_are_known_again(user):
    table = sales()
    user.start(table[:-8])
    assert user.update(table[-8:-4]) == (4, 0, 0)
    assert user.update(table[-20:]) == (4, 0, 16) and holds(user, table)


def test_a_plain_file_of_events_that_comes_again_is_named(user):
    table = sales()
    user.start(table[:-4])
    user.update(table[-4:])
    assert user.update(table[-4:]) == (4, 0, 0) and "sent twice" in user.said


def test_a_doubled_export_of_events_counts_once(user):
    table = orders()[["shop", "y"]].assign(price=np.random.default_rng(1).normal(size=60).round(3))
    user.start(pd.concat([table[:40], table[:40]]))
    assert user.update(pd.concat([table[40:], table[40:]])) == (20, 0, 20) and holds(user, table)


def test_python_reads_the_column_of_weights_that_a_command_named(command, tmp_path):
    table, commands, python = panel().assign(w=1.0), ByCommands(command, tmp_path), InPython()
    commands.start(table[:-3], weight="w")
    python.take_over(commands.model)
    assert python.update(table[-3:].assign(w=[0.0, 2.0, 0.0])) == (1, 0, 0)


def test_rows_with_no_weight_beside_heavy_ones_are_named():
    table, user = panel().assign(w=1000.0), InPython()
    user.start(table[:-3], weight="w")
    user.take_over(user.model)
    user.update(table[-3:].drop(columns="w"))
    assert "have the weight 1" in user.said


def test_a_float32_y_is_the_same_y():
    user = InPython()
    user.start(table := panel())
    assert user.update(table.astype({"y": "float32"})) == (0, 0, 90)
