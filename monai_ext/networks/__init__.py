"""Network modules. They return tensors and never compute losses."""
