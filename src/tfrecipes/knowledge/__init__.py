"""What a recipe may import beside `model`: the pure functions that choose and build its steps."""
