"""``retinaseg check-gpu``: every path that a GPU takes, compared with the CPU and timed."""
