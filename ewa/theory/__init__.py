"""The rates and regret bound of EWA-LL, and the regret that a run really had."""

from ewa.theory.bounds import paper_rates, regret_bound
from ewa.theory.hindsight import best_in_hindsight, compound_regret, within_task_regret

__all__ = ["best_in_hindsight", "compound_regret", "paper_rates", "regret_bound", "within_task_regret"]
