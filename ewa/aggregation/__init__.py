"""EWA over a finite set of forecasts."""
