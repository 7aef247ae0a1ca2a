"""Online EWA: a law that follows pi_t from round to round.

`past.py` keeps the rows. A *carrier* carries their law, behind the interface of `carrier.py`. There are two: `sites/`
for a log-concave law, and `particles/` for any other. `engine.py` gives each learner its carrier, and makes each call
take effect wholly or not at all. `learner.py`, `source.py` and `smc.py` are the public faces.
"""
