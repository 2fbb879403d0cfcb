"""The catalogue of recipes, the choice among them, and the executor of their plans."""
