"""What servers write beside their code. A start loads only `dataset.py`, unless something has to be carried."""
