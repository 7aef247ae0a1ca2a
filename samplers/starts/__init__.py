"""Finding a posterior without tempering down from its prior: its modes, and a Student-t that proposes around one."""
