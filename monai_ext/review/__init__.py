"""``retinaseg review``: a local page on which graders accept, reject and correct results."""
