"""Forecast three shops' daily sales two weeks ahead, and check the forecasts on the past.

The sales are made up: a level that drifts, a weekly pattern, a planned price, and Poisson noise. The backtest forecasts
from several origins, each time from the earlier rows alone. The baseline repeats the last week before the origin.
"""

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ewa

DAYS, HORIZON, ORIGINS = 240, 14, 5
SHOPS = {"Leeds": 600, "York": 300, "Hull": 150}

rng = np.random.default_rng(0)
X = pd.DataFrame({"date": pd.date_range("2025-01-01", periods=DAYS).repeat(len(SHOPS)), "shop": list(SHOPS) * DAYS})
X["price"] = rng.uniform(2.5, 3.5, len(X)).round(2)
level = list(SHOPS.values()) * np.exp(0.03 * rng.normal(size=(DAYS, len(SHOPS))).cumsum(axis=0))
weekly = np.array([0.9, 0.9, 1.0, 1.0, 1.2, 1.5, 0.7])[X.date.dt.day_of_week]
y = pd.Series(rng.poisson(level.ravel() * weekly / X.price), name="sales")

model = ewa.SingleIndexRegressor(task_column="shop", random_state=0)
found = ewa.backtest(model, X, y, horizon=HORIZON, origins=ORIGINS)

sales = y.set_axis(pd.MultiIndex.from_frame(X[["shop", "date"]]))
same_weekday = found.time - pd.to_timedelta(7 * np.ceil(found.step / 7), unit="D")
naive = sales.loc[list(zip(found.task, same_weekday, strict=True))].to_numpy()
found["error"] = (found.prediction - found.y).abs()
found["naive_error"] = (naive - found.y).abs()
found["covered"] = found.y.between(found.lower, found.upper)
by_distance = found.groupby("step")[["error", "naive_error", "covered"]].mean()

print(f"Mean absolute error: {found.error.mean():.1f}, against {found.naive_error.mean():.1f} for the last week again")
print(f"The 90% intervals hold {found.covered.mean():.0%} of {len(found)} sales figures")

fig, axes = plt.subplot_mosaic([["bands", "bands"], ["error", "coverage"]], figsize=(9, 6.5), layout="constrained")
ax = axes["bands"]
ax.plot(sales["Leeds"].iloc[-ORIGINS * (HORIZON + 1) - 7 :], ".", color="black", label="sales")
for k, (origin, forecast) in enumerate(found[found.task == "Leeds"].groupby("origin")):
    ax.axvline(origin, color="grey", linestyle=":", label=None if k else "origin")
    ax.plot(forecast.time, forecast.prediction, color="C0", label=None if k else "forecast")
    ax.fill_between(forecast.time, forecast.lower, forecast.upper, alpha=0.25, fc="C0", label=None if k else "90% band")
ax.xaxis.set_major_formatter(matplotlib.dates.DateFormatter("%d %b"))
ax.set(xlabel="Date", ylabel="Daily sales", title="Leeds, from each origin", ylim=(0, None))
ax.legend(ncols=4, loc="upper left")

ax = axes["error"]
ax.plot(by_distance.error, "o-", label="forecast")
ax.plot(by_distance.naive_error, "o-", label="the last week again")
ax.set(xlabel="Days ahead", ylabel="Mean absolute error (sales)", title="Error, in all shops", ylim=(0, None))
ax.legend()

ax = axes["coverage"]
ax.plot(100 * by_distance.covered, "o-", label=f"of {ORIGINS * len(SHOPS)} forecasts at each distance")
ax.axhline(90, color="black", linestyle="--", linewidth=1, label="nominal")
ax.set(xlabel="Days ahead", ylabel="Sales inside the interval (%)", title="Coverage, in all shops", ylim=(0, 105))
ax.legend()
fig.savefig("forecast_backtest.png", dpi=150)
